"""The holder of rows that lie in several blocks. It has the grower, and adds up what the blocks answer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from stagewise.boosting.block import Block, Call, Setting
from stagewise.boosting.holder import Hand, Totals
from stagewise.boosting.scores import as_totals
from stagewise.boosting.sites import Site
from stagewise.data.spread_codes import join_places
from stagewise.runtime.sums import totals_of
from stagewise.runtime.team import Team
from stagewise.trees.grower import Grower
from stagewise.trees.routes import Routes
from stagewise.trees.summed import Searcher


class Placed(NamedTuple):
    """A block, and where its rows are among all."""

    site: Site
    places: list[slice]


class _Hands:
    """Stands for one hand of every block, or for the blocks themselves."""

    def __init__(self, sites: Sequence[Site], kind: Any, number: int) -> None:
        self._sites, self._kind, self._number = sites, kind, number

    def __getattr__(self, method: str) -> Callable[..., Any]:
        lasts = getattr(getattr(self._kind, method), "lasts", None)
        return partial(self._add_up, method) if lasts is None else partial(self._tell, method, lasts)

    def _tell(self, method: str, lasts: bool, *arguments: Any) -> None:
        call = Call(self._number, method, arguments, lasts)
        for site in self._sites:
            site.tell(call)

    def answers(self, method: str, *arguments: Any) -> Iterator[Any]:
        call = Call(self._number, method, arguments)
        return (wait() for wait in [site.ask(call) for site in self._sites])

    def _add_up(self, method: str, *arguments: Any) -> Any:
        return reduce(np.add, self.answers(method, *arguments))


class SpreadHolder:
    is_spread = True

    def __init__(self, blocks: Sequence[Placed], setting: Setting, n_rows: int, team: Team) -> None:
        self._placed, self._setting, self._n_rows, self._n_hands = blocks, setting, n_rows, 0
        self._searcher = Searcher(setting.bins, setting.n_training, setting.trees, team, setting.tuning)
        self.bins, self.grower, self.step = setting.bins, self._searcher.grower, setting.step
        self._all = _Hands([each.site for each in blocks], Block, 0)
        self._learners = _Hands([each.site for each in blocks if each.places[0].start < setting.n_training], Block, 0)

    def hand(self, kind: Callable[..., Hand], *arguments: Any) -> Hand:
        self._all.add_hand(kind, *arguments)
        self._n_hands += 1
        return cast(Hand, _Hands([each.site for each in self._placed], kind, self._n_hands))

    def keep_leaves(self) -> None:
        self._all.keep_leaves()

    def set_scores(self, scores: np.ndarray) -> None:
        for site, places in self._placed:
            _Hands([site], Block, 0).set_scores(join_places(scores, places) if np.ndim(scores) > 1 else scores)

    def evaluate(self) -> Totals:
        _, loss, trees, _, step, n_training = self._setting
        return as_totals(totals_of(self._all.evaluate()), loss, step, n_training * trees.unit_hessians)

    def training_scores(self) -> np.ndarray:
        return self._gather_scores(0, self._setting.n_training)

    def validation_scores(self) -> np.ndarray:
        return self._gather_scores(self._setting.n_training, self._n_rows)

    def _gather_scores(self, start: int, stop: int) -> np.ndarray:
        scores = np.empty((stop - start, self._setting.loss.n_outputs))
        for (_, places), own in zip(self._placed, self._all.answers("scores", start == 0), strict=True):
            for each in places:
                if start <= each.start < stop:
                    scores[each.start - start : each.stop - start], own = np.split(own, [each.stop - each.start])
        return scores

    def growers(self, n_wanted: int) -> list[Grower]:
        return [self.grower]

    def grow(self, first_outputs: range, sample_key: int, sample_threshold: int) -> None:
        [first_output], grower = first_outputs, self.grower
        tree = first_output, sample_key, sample_threshold, grower.rounders.copy(), grower.round_features.copy()
        self._learners.plant(*tree)
        while batch := self._searcher.next_batch():
            for cells in self._learners.answers("sum", batch):
                self._searcher.add(cells)
            self._searcher.search()
        self.follow(Routes.of_grower(grower, first_output))

    def follow(self, routes: Routes) -> None:
        self._all.finish(routes)
