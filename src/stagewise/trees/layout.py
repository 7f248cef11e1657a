"""Where a shard's codes and a node's histogram lie in memory, on the CPU.

A *lane* is one byte of a row. It holds one feature, or several few-valued ones as the digits of one
number, so that a single add serves them all. A *word* is up to eight lanes, whose cells fit in the L1 cache
together. A *stripe* is up to four words of every row, row after row, so that a row of a small node costs
one cache miss a stripe. A *sweep* adds up one word, one category with more than 256 codes, or a run of
the features that are kept as row lists.
"""

import bisect
import math
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from stagewise.data.codes import BYTE_CODES, Codes
from stagewise.runtime.intrinsics import as_bytes, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct, UInt8, zeros
from stagewise.runtime.team import Team

WORD_LANES = 8
STRIPE_WORDS = 4
_ROWS_PER_TASK = 512  # one stripe of these stays in the L1 cache while it is filled
_FEW_ROWS = 200_000  # below this, small nodes matter enough to give each thread a word of its own
_SCAN_OVERHEAD = 64  # of a feature, in cells


class Column(Struct):
    """Where a feature's codes lie: in `narrow`, in `wide`, or from `start` to `stop` in the listed ones."""

    is_wide: bool
    is_listed: bool
    start: int
    stop: int
    usual_code: int  # listed codes are stored exclusive-or this


class Feature(Struct):
    """Features lie sweep by sweep and lane by lane, the most significant digit first."""

    index: int
    is_category: bool
    n_cells: int
    cell_start: int  # in a node's histogram, which is ragged: each feature has only its own cells
    first_code: int  # 1 if no training row has code 0, which then needs no digit
    usual_code: int  # of a listed feature
    place_value: int
    lane: int  # within its word
    lane_cells: int
    ends_lane: bool


class Sweep(Struct):
    n_lanes: int  # 0 unless it is a word
    is_listed: bool
    first_feature: int
    stop_feature: int
    raw_start: int
    n_raw_cells: int
    stripe_start: int  # in words; or the start of a wide category's column, or of the row lists
    row_words: int
    word: int  # within the stripe
    next_stripe_start: int  # prefetched meanwhile; after the last stripe it is the first, for the next rows
    next_row_words: int
    # Kernels.
    add_tile: int
    add_cells: int
    add_packed_cells: int
    scan: int
    search_directly: int  # or 0


@dataclass(frozen=True)
class Layout:
    columns: np.ndarray
    listed_rows: np.ndarray
    listed_codes: np.ndarray
    features: np.ndarray
    sweeps: np.ndarray
    stripes: np.ndarray
    list_starts: np.ndarray
    list_cells: np.ndarray
    part_starts: np.ndarray  # of runs of sweeps that cost about the same, one for each thread
    equipped: dict[Hashable, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # see `equipment.equip`

    @property
    def n_cells(self) -> int:
        return int(self.features["n_cells"].sum())

    @property
    def n_raw_cells(self) -> int:
        return int(self.sweeps["n_raw_cells"].sum())


def lay_out(codes: Codes, n_training: int, team: Team) -> Layout:
    n_cells = np.array([column.n_codes for column in codes.bins])
    is_category = np.array([column.is_category for column in codes.bins])
    first_codes = np.zeros(len(n_cells), np.int64)
    is_narrow, listed = ~codes.is_wide & ~codes.is_listed, np.flatnonzero(codes.is_listed)
    first_codes[is_narrow] = codes.narrow[:, :n_training].min(axis=1) > 0 if n_training else 0
    radices, costs = (n_cells - first_codes).tolist(), ((n_cells + _SCAN_OVERHEAD) * (1 + is_category)).tolist()
    # Undoing a bundle costs a pass over its cells at every node, which only enough rows repay.
    lanes = bundle(radices, np.flatnonzero(is_narrow).tolist(), min(max(n_training // 32, 16), BYTE_CODES))
    words = _deal_lanes(lanes, costs, min(team.size, STRIPE_WORDS) if n_training < _FEW_ROWS else 1)
    groups = words + [[[index]] for index in np.flatnonzero(codes.is_wide).tolist()]
    runs = [run for run in np.array_split(listed, team.size) if len(run)]
    groups += [[[index] for index in run.tolist()] for run in runs]

    columns, listed_rows, listed_codes = _describe_columns(codes)
    features = _place_features(groups, radices)
    order = features["index"]
    features["is_category"], features["first_code"] = is_category[order], first_codes[order]
    features["n_cells"], features["cell_start"] = n_cells[order], _starts(n_cells[order])
    sweeps = _place_sweeps(groups, len(words), features, columns, n_training)
    lists = _list_rows(codes, runs, features, sweeps[len(sweeps) - len(runs) :], n_training)
    sweep_costs = np.add.reduceat(np.take(costs, order), sweeps["first_feature"])
    middles = (_starts(sweep_costs) + sweep_costs / 2) * team.size / sweep_costs.sum()
    part_starts = np.unique(np.searchsorted(middles, np.arange(team.size + 1)))

    last = sweeps[: len(words)][-1:]
    stripes = zeros(int((last["stripe_start"] + last["row_words"] * n_training).sum()), np.int64)
    packing = _Packing(
        columns=columns, features=features, sweeps=sweeps, narrow=codes.narrow, stripes=stripes, n_rows=n_training
    )
    team.run(_pack_block, packing, -(-n_training // _ROWS_PER_TASK))
    return Layout(columns, listed_rows, listed_codes, features, sweeps, stripes, *lists, part_starts)


def _describe_columns(codes: Codes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    columns = np.zeros(len(codes.bins), Column.dtype)
    columns["is_wide"], columns["is_listed"] = codes.is_wide, codes.is_listed
    columns["start"] = codes.position * codes.n_rows
    if codes.listed is None:
        return columns, np.empty(0, np.int32), np.empty(0, np.uint8)
    stored, is_listed = codes.listed.differences, codes.is_listed
    columns["start"][is_listed], columns["stop"][is_listed] = stored.indptr[:-1], stored.indptr[1:]
    columns["usual_code"][is_listed] = codes.listed.usual_codes
    return columns, stored.indices.astype(np.int32, copy=False), stored.data


def cut_into_lanes(sweeps: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The sweeps, with a copy of each word for each of its lanes, which has only that lane's features."""
    lanes = sweeps.repeat(np.maximum(sweeps["n_lanes"], 1))
    words = lanes[: sweeps["n_lanes"].sum()]
    stops = np.flatnonzero(features["ends_lane"])[: len(words)] + 1
    words["first_feature"][1:], words["stop_feature"] = stops[:-1], stops
    return lanes


def bundle(radices: list[int], indices: list[int], capacity: int) -> list[list[int]]:
    """Group features so that the product of each group's radices is at most `capacity`, largest first."""
    waiting = sorted((radices[index], -index) for index in indices)
    lanes = []
    while waiting:
        product, negated = waiting.pop()
        lanes.append([-negated])
        while n_fitting := bisect.bisect_right(waiting, (capacity // product, 1)):
            radix, negated = waiting.pop(n_fitting - 1)
            product *= radix
            lanes[-1].append(-negated)
    return lanes


def _deal_lanes(lanes: list[list[int]], costs: list[int], multiple: int) -> list[list[list[int]]]:
    """Deal lanes out like cards, the dearest first, so that words are about as full and as dear as each other."""
    n_words = min(-(-len(lanes) // (WORD_LANES * multiple)) * multiple, len(lanes))
    dearest = sorted(lanes, key=lambda lane: -sum(costs[index] for index in lane))
    return [dearest[word::n_words] for word in range(n_words)]


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def _place_features(groups: list[list[list[int]]], radices: list[int]) -> np.ndarray:
    placed = []
    for group in groups:
        for lane, members in enumerate(group):
            place_value = lane_cells = math.prod(radices[index] for index in members)
            for index in members:
                place_value //= radices[index]
                placed.append((index, place_value, lane, lane_cells, index == members[-1]))
    features = np.zeros(len(placed), Feature.dtype)
    features[["index", "place_value", "lane", "lane_cells", "ends_lane"]] = placed
    return features


def _place_sweeps(
    groups: list[list[list[int]]], n_words: int, features: np.ndarray, columns: np.ndarray, n_rows: int
) -> np.ndarray:
    sweeps = np.zeros(len(groups), Sweep.dtype)
    sizes = np.array([sum(map(len, group)) for group in groups])
    sweeps["first_feature"], sweeps["stop_feature"] = _starts(sizes), np.cumsum(sizes)
    words, others = sweeps[:n_words], sweeps[n_words:]
    words["n_lanes"] = [len(group) for group in groups[:n_words]]
    words["n_raw_cells"] = words["n_lanes"] * BYTE_CODES
    leading = columns[features["index"][others["first_feature"]]]
    others["stripe_start"], others["is_listed"] = leading["start"], leading["is_listed"]
    others["n_raw_cells"] = (
        np.add.reduceat(features["n_cells"], sweeps["first_feature"])[n_words:] + others["is_listed"]
    )
    sweeps["raw_start"] = _starts(sweeps["n_raw_cells"])

    stripe, words["word"] = np.divmod(np.arange(n_words), STRIPE_WORDS)
    widths = np.bincount(stripe)
    widths[widths == 3] = 4  # so that no row straddles two cache lines
    starts, following = _starts(widths * n_rows), (stripe + 1) % max(len(widths), 1)
    words["stripe_start"], words["row_words"] = starts[stripe], widths[stripe]
    words["next_stripe_start"], words["next_row_words"] = starts[following], widths[following]
    return sweeps


def _list_rows(
    codes: Codes, runs: list[np.ndarray], features: np.ndarray, sweeps: np.ndarray, n_training: int
) -> tuple[np.ndarray, np.ndarray]:
    """Describe the listed sweeps, and return for each, row by row, the raw cells that the row adds to."""
    starts, cells, n_entries = [np.empty(0, np.int64)], [np.empty(0, np.int32)], 0
    for number, (run, sweep) in enumerate(zip(runs, sweeps, strict=True)):
        assert codes.listed is not None
        own, places = features[sweep["first_feature"] : sweep["stop_feature"]], codes.position[run]
        own["usual_code"] = codes.listed.usual_codes[places]
        by_row = codes.listed.differences[:, places[0] : places[-1] + 1].tocsr()[:n_training]
        first_cells = 1 + _starts(own["n_cells"])
        cells.append(first_cells[by_row.indices] + (by_row.data ^ own["usual_code"][by_row.indices]))
        starts.append(by_row.indptr.astype(np.int64) + n_entries)
        n_entries += by_row.nnz
        sweep["stripe_start"] = number * (n_training + 1)
    return np.concatenate(starts), np.concatenate(cells, dtype=np.int32)


class _Packing(Struct):
    columns: Span[Column]
    features: Span[Feature]
    sweeps: Span[Sweep]
    narrow: Span[UInt8]
    stripes: Span[int]
    n_rows: int


@kernel
def _pack_block(packing: _Packing, task: int, thread: int) -> None:
    start = task * _ROWS_PER_TASK
    n_rows = lesser(_ROWS_PER_TASK, packing.n_rows - start)
    for index in range(len(packing.sweeps)):
        sweep = packing.sweeps[index]
        for place in range(sweep.first_feature, sweep.stop_feature if sweep.n_lanes else 0):
            feature, row_bytes = packing.features[place], WORD_LANES * sweep.row_words
            codes = packing.narrow[packing.columns[feature.index].start + start :]
            lanes = as_bytes(packing.stripes[sweep.stripe_start + start * sweep.row_words + sweep.word :])
            lane, first_code, place_value = feature.lane, feature.first_code, feature.place_value
            for row in range(n_rows):
                lanes[row * row_bytes + lane] += (codes[row] - first_code) * place_value
