"""The holder of rows on a card: it answers the grower's batches with one round trip each."""

from collections.abc import Callable

import numpy as np

from stagewise.cuda import histogram
from stagewise.cuda.batch import Batch, Bounds, Feature, Header, Lists, Move, Sum, read_answers, write_lists
from stagewise.cuda.columns import CardCodes
from stagewise.cuda.driver import Card
from stagewise.cuda.forest import Carpentry, Forest, Fork, Trunk, add_fork, add_trees
from stagewise.cuda.parcel import Parcel
from stagewise.cuda.partition import LEFT_MASK, Planting, partition, plant
from stagewise.cuda.scan import scan_kernels
from stagewise.data.binning import ColumnBins
from stagewise.runtime.hashing import HASH_RANGE
from stagewise.runtime.intrinsics import copy
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Elsewhere, Span, Struct
from stagewise.trees.grow import advance
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.local import Tuning
from stagewise.trees.state import MAX_SET_LEVELS, NONE, Growth, Split

# A level of depth 8 at once. Best first, more nodes save round trips but are ever less likely to be used.
_LOOKAHEADS = {"depthwise": 128, "leafwise": 32}
_POOL_FACTOR = 8  # a card works on many more nodes at a time than threads do
_CELL_BYTES = 16
_LANE_CHOICES = (8, 16, 32)


class _Felling(Struct):
    """A finished tree, on its way to the card."""

    growth: Growth
    work: Carpentry
    trunks: Span[Trunk]
    values: Span[float]


class CardShard:
    def __init__(
        self,
        card: Card,
        codes: CardCodes,
        bins: tuple[ColumnBins, ...],
        n_training: int,
        settings: TreeSettings,
        tuning: Tuning,
    ) -> None:
        self._card = card
        features = _describe_features(codes, bins)
        has_categories, n_cells = bool(features["is_category"].any()), int(features["n_cells"].sum())
        order, row_cells = card.empty(2 * n_training, np.int32), card.empty(2 * n_training, np.int64)
        batch = Batch(
            has_bounds=settings.has_bounds,
            features=card.upload(features),
            n_cells=n_cells,
            memory=codes.memory,
            stride=codes.stride,
            order=order,
            row_cells=row_cells,
        )
        _lay_out_stripes(card, batch, codes.columns["is_wide"], n_training)

        # A batch's nodes need a slot each, even those that the grower does not keep.
        n_slots = min(_POOL_FACTOR * tuning.pool_bytes, card.free_bytes // 2) // (_CELL_BYTES * n_cells)
        lookahead = tuning.lookahead or min(max(n_slots // 4, 1), _LOOKAHEADS[settings.growth])
        self.grower = grower = Grower(
            settings, n_training, len(bins), lookahead=lookahead, max_slots=n_slots // 2, min_rows_to_keep=0
        )
        pool = card.empty(2 * n_cells * (grower.n_slots + 2 * grower.lookahead), np.int64)
        batch.assign(rules=card.mirror(grower.rules), pool=pool)
        self._lists = Lists(growth=grower.growth, columns=codes.columns, half=n_training)
        self._answer_batch = self._record_batch(batch, len(bins), has_categories)

        self._cursor, self._dealt = card.empty(1, np.int64), card.pinned(1, np.int64)
        self.planting = Planting(
            count_bits=grower.rules.count_bits,
            row_cells=row_cells,
            order=order.part(0, n_training),
            cursor=self._cursor,
        )
        self._prepare_felling(codes, has_categories)

    def _record_batch(self, batch: Batch, n_features: int, has_categories: bool) -> Callable[[], None]:
        card, grower = self._card, self.grower
        n_moves, n_answers, chooses = grower.lookahead, grower.n_answers, bool(grower.growth.choose_features)
        parcel = Parcel(
            card,
            header=(1, Header.dtype),
            moves=(n_moves, Move.dtype),
            move_splits=(n_moves, Split.dtype),
            cursors=(n_moves, np.int64),
            sums=(n_answers // 2, Sum.dtype),
            bounds=(n_answers, Bounds.dtype),
            allowed=(n_features * (n_answers if chooses else 1), np.uint8),
        )
        answers = {"found": card.pinned(n_answers, Split.dtype), "found_sums": card.pinned(2 * n_answers + 2, np.int64)}
        self._lists.assign(starts=np.zeros(grower.n_nodes, np.int64), **parcel.here, **answers)
        batch.assign(**parcel.there, **answers)
        batch.assign(allowed_stride=n_features * chooses, scores=card.empty(n_answers * n_features, np.float64))
        sum_rows, (score_features, report_splits) = (
            histogram.sum_kernel(batch.stripe_lanes),
            scan_kernels(has_categories),
        )

        def queue() -> None:
            parcel.send()
            card.launch(histogram.clear_slots, batch)
            card.launch(partition, batch)
            card.launch(sum_rows, batch, card.n_processors, histogram.shared_bytes_for(batch.stripe_lanes))
            card.launch(score_features, batch)
            card.launch(report_splits, batch, n_answers // 2)

        return card.record([histogram.clear_slots, partition, sum_rows, score_features, report_splits], queue)

    def _prepare_felling(self, codes: CardCodes, has_categories: bool) -> None:
        n_leaves = self.grower.rules.max_leaves
        self._tree = Parcel(
            self._card,
            trunks=(1, Trunk.dtype),
            forks=(n_leaves, Fork.dtype),
            levels=(n_leaves * MAX_SET_LEVELS * has_categories, np.uint16),
            values=(n_leaves, np.float64),
        )
        here, holders = self._tree.here, np.empty(n_leaves, np.int64)
        work = Carpentry(columns=codes.columns, forks=here["forks"], levels=here["levels"], holders=holders)
        self._felling = _Felling(growth=self.grower.growth, work=work, trunks=here["trunks"], values=here["values"])
        self._forest = Forest(**self._tree.there, memory=codes.memory, stride=codes.stride)

    def grow(self, scores: Elsewhere) -> None:
        """Grow the tree that the grower has started on the rows of `planting`, and queue its addition to `scores`."""
        card, planting, lists, growth = self._card, self.planting, self._lists.address, self.grower.growth.address
        planting.gradient_rounder, planting.hessian_rounder = self.grower.rounders[:, 0].tolist()
        card.clear(self._cursor)
        card.launch(plant, planting)
        self._lists.n_sampled = self._lists.half
        if planting.sample_threshold < HASH_RANGE:
            self._lists.n_sampled = card.download(self._cursor.address, self._dealt)[0] & LEFT_MASK
        while advance.call(growth):
            write_lists.call(lists)
            self._answer_batch()
            card.wait()
            read_answers.call(lists)
        _fell.call(self._felling.address)
        self._tree.send()
        self._forest.assign(scores=scores)
        card.launch(add_trees, self._forest)


def _describe_features(codes: CardCodes, bins: tuple[ColumnBins, ...]) -> np.ndarray:
    features = np.zeros(len(bins), Feature.dtype)
    n_cells = np.array([column.n_codes for column in bins])
    features["n_cells"], features["cell_start"] = n_cells, np.cumsum(n_cells) - n_cells
    features["first_stride"], features["is_category"] = (
        codes.columns["first_stride"],
        [each.is_category for each in bins],
    )
    return features


def _lay_out_stripes(card: Card, batch: Batch, is_wide: np.ndarray, n_rows: int) -> None:
    """Stripes are as wide as the table needs and as the card's shared memory allows."""
    narrow = np.flatnonzero(~is_wide)
    choices = [each for each in _LANE_CHOICES if histogram.shared_bytes_for(each) <= card.most_shared_bytes]
    n_lanes = next((each for each in choices if each >= len(narrow)), choices[-1])
    lane_features = np.full(len(narrow) + -len(narrow) % n_lanes, NONE, np.int32)
    lane_features[: len(narrow)] = narrow
    batch.assign(
        n_stripes=len(lane_features) // n_lanes,
        stripe_lanes=n_lanes,
        stripes=card.empty(len(lane_features) // histogram.WORD_LANES * n_rows, np.int64),
        lane_features=card.upload(lane_features),
        wide_features=card.upload(np.flatnonzero(is_wide).astype(np.int32)),
    )
    card.launch(histogram.pack_stripes, batch)


@kernel
def _fell(job: _Felling) -> None:
    growth = job.growth
    job.trunks[0].n_forks = growth.n_splits
    for number in range(growth.n_splits):
        node = growth.split_nodes[number]
        add_fork(job.work, 0, number, growth.splits[node], growth.nodes[node].leaf)
    copy(growth.values[: growth.n_splits + 1], job.values)
