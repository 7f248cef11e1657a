"""Running the SHAP kernel over a table: on the team for a batch, and with nothing to set up for a few rows."""

import threading
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from stagewise.data.derived_coding import Coding
from stagewise.data.table import Table
from stagewise.explain.cells import as_matrix
from stagewise.explain.forks import survey
from stagewise.explain.quadrature import POINT_GROUP, Job, Plan, Stack, block_kernel, pair_kernel
from stagewise.explain.terms import find_terms, refuse_borrowed
from stagewise.model.model import Model
from stagewise.model.program import make_program
from stagewise.runtime.memory import Structs, zeros
from stagewise.runtime.team import Team, count_threads
from stagewise.trees.tree import join_splits

_NARROW, _WIDE = 4, 16  # rows in a block
_MOST_NARROW_ROWS = 2 * _NARROW
_FORK_COST = 3  # besides its points, and in the same unit
_COST_PER_THREAD = 1 << 17  # about a millisecond, which repays starting a thread
_COST_PER_CALL = 1 << 24  # then back to Python, for Ctrl-C


class Explainer:
    """SHAP values of a model's raw scores. Safe to share between threads: each has its own buffers."""

    def __init__(self, model: Model) -> None:
        refuse_borrowed(model, "SHAP", "Use sklearn.inspection.permutation_importance.")
        trees = model.trees
        self.terms, split_terms = find_terms(model, join_splits(model.trees))
        self._coding, program = Coding(model.bins, model.derived), make_program(model.bins, model.init, trees)
        children, parts = np.asarray(program.children), np.asarray(program.terms)
        surveyed = survey(trees, children, split_terms)
        self.base = np.array(model.init, np.float64)  # by output: the mean over the rows that each tree was grown on
        for tree, shares in zip(trees, surveyed.leaf_shares, strict=True):
            self.base[tree.first_output :][: tree.values.shape[1]] += (tree.values.T * shares).sum(axis=1)

        n_points = (surveyed.most_terms + 1) // 2
        most = -(-int(n_points.max(initial=1)) // POINT_GROUP) * POINT_GROUP
        points, weights = np.full((most + 1, most), 0.5), np.zeros((most + 1, most))
        for count in set(n_points.tolist()) - {0}:
            roots, masses = np.polynomial.legendre.leggauss(count)
            points[count, :count], weights[count, :count] = (roots + 1) / 2, masses / 2
        self._plan = Plan(
            program=program,
            forks=surveyed.forks,
            tour=surveyed.tour,
            n_terms=len(self.terms),
            n_points=n_points,
            most_points=most,
            points=points,
            weights=weights,
        )
        self._costs = (parts["stop_step"] - parts["first_step"]) * (n_points[parts["tree"]] + _FORK_COST)
        self._is_quick = self._costs.sum() <= _COST_PER_CALL
        self._n_levels = int(surveyed.forks["branch"].max(initial=0)) // 2 + 2
        self._schema, self._loss, self._standing = model.schema, model.loss, threading.local()

    def values(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """Rows x terms x outputs."""
        if not (0 < table.n_rows <= _NARROW and self._is_quick):
            return self._run(table, n_jobs, None)[0]
        job, cells, values = getattr(self._standing, "job", None) or self._stand_by()
        cells[: table.n_rows], values[:], job.record["n_rows"] = as_matrix(table), 0.0, table.n_rows
        block_kernel(_NARROW).call(job.address, 0, 0)
        return self._with_offsets(values.T[: table.n_rows].copy(), table)

    def values_and_pairs(self, table: Table, n_jobs: int | None, paired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`values`, and the interactions among the terms numbered in `paired`: rows x terms x terms x outputs.

        A term's own entry is what its value has left over.
        """
        slots = np.full(len(self.terms), len(paired))  # the others share a slot, which is thrown away
        slots[paired] = own = np.arange(len(paired))
        values, pairs = self._run(table, n_jobs, slots)
        for slot, term in zip(own, paired, strict=True):
            rest = values[:, term].copy()
            for other in np.flatnonzero(pairs[:, slot].any(axis=(0, 2))):  # in one order, for any number of rows
                rest -= pairs[:, slot, other]
            pairs[:, slot, slot] = rest
        return values, pairs[:, : len(paired), : len(paired)]

    def _with_offsets(self, values: np.ndarray, table: Table) -> np.ndarray:
        """No tree tests an offset's or an exposure's column, so its value is what it adds."""
        for position, offsets in self._schema.offsets_by_column(table).items():
            values[:, position] = self._loss.spread(offsets)
        return values

    def _stand_by(self) -> tuple[Job, np.ndarray, np.ndarray]:
        cells = np.empty((_NARROW, len(self._schema)))
        values = zeros((len(self.base), len(self.terms), _NARROW), np.float64)
        self._standing.job = self._make_job(Table(_NARROW, cells), 1, _NARROW, values), cells, values
        return self._standing.job

    def _run(self, table: Table, n_jobs: int | None, slots: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        width = _NARROW if table.n_rows <= _MOST_NARROW_ROWS else _WIDE
        n_blocks, n_slots = -(-table.n_rows // width), 0 if slots is None else int(slots.max()) + 1
        stride = (n_blocks | 1) * width  # odd, so that the terms of a block do not compete for one set of the cache
        values = zeros((len(self.base), len(self.terms), stride), np.float64)
        pairs = zeros((len(self.base), n_slots, n_slots, stride), np.float64)
        costs = np.cumsum(np.append(0, self._costs)) * (1 if slots is None else self._n_levels)
        n_useful = min(n_blocks * int(costs[-1]) // _COST_PER_THREAD, n_blocks)
        stops = np.flatnonzero(np.diff(costs // _COST_PER_CALL)) + 1
        with Team(min(count_threads(n_jobs), n_useful) if n_useful > 1 else 1) as team:
            job = self._make_job(table, team.size, width, values, slots is not None)
            if slots is not None:
                job.assign(add_pairs=pair_kernel(width), n_slots=n_slots, slots=slots, pairs=pairs)
            for first_part, stop_part in pairwise([0, *stops.tolist(), len(self._costs)]):
                cost = int(costs[stop_part] - costs[first_part]) + len(self._plan.program.views) + 1
                n_tasks = team.size * max(_COST_PER_CALL // cost, 1)
                for first_block in range(0, n_blocks, n_tasks):
                    job.assign(first_part=first_part, stop_part=stop_part, first_row=first_block * width)
                    team.run(block_kernel(width), job, min(n_tasks, n_blocks - first_block))
        return self._with_offsets(values.T[: table.n_rows], table), pairs.T[: table.n_rows]

    def _make_job(self, table: Table, n_threads: int, width: int, values: np.ndarray, has_pairs: bool = False) -> Job:
        n_levels, n_points = self._n_levels, self._plan.most_points
        stacks = [
            Stack(
                tile=tile,
                views=zeros(len(self._plan.program.views) * width, np.int8),
                path=zeros(n_levels, np.int64),
                shares=zeros(2 * n_levels, np.float64),
                passes=zeros((2 * n_levels, width), np.float64),
                leans=zeros((n_levels, width), np.float64),
                pulls=zeros((n_levels, n_points), np.float64),
                slopes=zeros((n_levels, n_points), np.float64),
                reaches=zeros((n_levels, n_points, width), np.float64),
                expectations=zeros((2 * n_levels * n_points + 2, width), np.float64),
                effects=zeros((n_points * has_pairs, width), np.float64),
                is_repeated=zeros(n_levels, np.int64),
            )
            for tile in self._coding.tiles(table, n_threads)
        ]
        for stack in stacks:
            stack.shares[0] = stack.passes[0] = 1.0  # of the branch that the root hangs on
        return Job(
            plan=self._plan,
            stacks=Structs(stacks),
            code_tile=self._coding.kernel(table),
            stop_part=len(self._costs),
            n_rows=table.n_rows,
            stride=values.shape[-1],
            values=values,
        )


_EXPLAINERS: WeakKeyDictionary[Model, Explainer] = WeakKeyDictionary()


def explainer_of(model: Model) -> Explainer:
    """Made once, and kept for as long as the model is."""
    return _EXPLAINERS.get(model) or _EXPLAINERS.setdefault(model, Explainer(model))
