"""Advancing several runs together: side by side on a small table, where sharing out one tree gains little."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stagewise.boosting.folds import Split
from stagewise.boosting.plan import Plan
from stagewise.boosting.recipe.features import Crosses, FeatureBank
from stagewise.boosting.run import Run, start_run
from stagewise.losses.compiled import as_compiled
from stagewise.losses.linked import as_linked
from stagewise.runtime.team import Team

_SMALL_TABLE = 60_000  # rows x outputs: a lap is then short, and several runs fit in memory
_SHARED_TREE = 20_000  # rows from which threads gain as much by sharing out each tree
_TINY_TABLE = 2_000  # rows: even a lone run is better off on one thread


class Track:
    """Hands work to the team. Whether runs go side by side changes the time of a fit, and never its model."""

    def __init__(self, bank: FeatureBank, team: Team) -> None:
        self.bank, self._team = bank, team
        self.is_small = bank.is_at_hand and bank.n_training * bank.plan.loss.n_outputs <= _SMALL_TABLE

    def map(self, work: Callable[[Any, Team], Any], items: Sequence[Any], n_at_once: int | None = None) -> list[Any]:
        """Call `work(item, team)` for each item. Runs that were started `n_at_once` must be advanced that way."""
        is_enough = 2 * (n_at_once or len(items)) > self._team.size or self.bank.n_training < _TINY_TABLE
        is_built_in = as_compiled(self.bank.plan.loss) or as_linked(self.bank.plan.loss)  # and so thread-safe
        if self.is_small and self.bank.n_training < _SHARED_TREE and is_enough and is_built_in:
            return self._team.map(lambda item: work(item, Team(1)), items)
        return [work(item, self._team) for item in items]

    @contextlib.contextmanager
    def start(self, entries: Sequence[tuple[Split, Crosses, Plan]]) -> Iterator[list[Run]]:
        with contextlib.ExitStack() as stack:

            def start(entry: tuple[Split, Crosses, Plan], team: Team) -> Run:
                split, crosses, plan = entry
                tuning = replace(plan.tuning, pool_bytes=plan.tuning.pool_bytes // len(entries))
                plan = replace(plan, tuning=tuning, memory_budget=plan.memory_budget // len(entries))
                return stack.enter_context(start_run(*self.bank.pose(split, plan, crosses), team))

            yield self.map(start, entries)

    def advance(self, goals: Sequence[tuple[Run, int]], n_started: int) -> None:
        """Bring each run to its number of rounds, time allowing. Each has a round at least."""

        def advance(goal: tuple[Run, int], team: Team) -> None:
            run, n_rounds = goal
            while (
                len(run.rounds) < n_rounds and not (run.rounds and run.plan.clock.is_up) and not self._team.is_dismissed
            ):
                run.advance()

        self.map(advance, goals, n_started)
