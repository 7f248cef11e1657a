"""Where a shard's codes and a node's histogram lie in memory, on the CPU.

A *lane* is one byte of a row. It holds one feature, or several few-valued ones as the digits of one
number, so that a single add serves them all. A *stripe* is up to 32 lanes of every row, row after row,
so a small node's row costs one cache miss a stripe. A *sweep* is the lanes whose cells fit in the L1 cache
together. A category with more than 256 codes is a sweep of its own, read from its column.
"""

import bisect
import itertools
from dataclasses import dataclass

import numpy as np

from stagewise.data.codes import BYTE_CODES, Codes
from stagewise.runtime.intrinsics import lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct, UInt8, zeros
from stagewise.runtime.team import Team

STRIPE_LANES = 32
SWEEP_LANES = 8
_ROWS_PER_TASK = 512  # one stripe of these stays in the L1 cache while it is filled


class Feature(Struct):
    """Features lie lane by lane, the most significant digit first."""

    index: int
    is_category: bool
    column_start: int  # in the narrow or wide codes
    n_cells: int
    cell_start: int  # in a node's histogram, which is ragged: each feature has only its own cells
    first_code: int  # 1 if no training row has code 0, which then needs no digit
    place_value: int
    lane_start: int  # of its lane's raw cells
    lane_cells: int
    ends_lane: bool


class Sweep(Struct):
    n_lanes: int  # 0 for a wide category
    first_byte: int  # of row 0, in the stripes; or the start of a wide category's column
    row_bytes: int
    raw_start: int
    n_raw_cells: int
    first_feature: int
    stop_feature: int
    # While one stripe is swept, each of its sweeps prefetches a share of the next.
    next_byte: int
    next_row_bytes: int
    next_is_first: bool
    share: int
    n_shares: int


@dataclass(frozen=True)
class Layout:
    features: np.ndarray
    stripes: np.ndarray
    n_cells: int
    n_raw_cells: int
    row_sweeps: np.ndarray  # as wide as can be, for threads that share out a large node's rows
    part_sweeps: np.ndarray  # for threads that share out a node's features
    part_starts: np.ndarray


def lay_out(codes: Codes, n_training: int, team: Team) -> Layout:
    n_cells = np.array([column.n_codes for column in codes.bins])
    first_codes = np.zeros(len(n_cells), np.int64)
    first_codes[~codes.is_wide] = codes.narrow[:, :n_training].min(axis=1) > 0
    # Undoing a bundle costs a pass over its cells at every node, which only enough rows repay.
    lanes = bundle(n_cells - first_codes, np.flatnonzero(~codes.is_wide), min(max(n_training // 64, 16), BYTE_CODES))
    n_lanes, units = len(lanes), lanes + [[index] for index in np.flatnonzero(codes.is_wide).tolist()]

    order = np.concatenate(units)
    features = np.zeros(len(order), Feature.dtype)
    features["index"], features["n_cells"], features["first_code"] = order, n_cells[order], first_codes[order]
    features["is_category"] = [codes.bins[index].is_category for index in order]
    features["column_start"] = codes.position[order] * codes.n_rows
    features["cell_start"] = np.cumsum(n_cells[order]) - n_cells[order]
    radices, unit_cells = (n_cells - first_codes).tolist(), []
    place_values: list[int] = []
    for unit in units:
        products = [1]
        for index in reversed(unit):
            products.append(products[-1] * radices[index])
        unit_cells.append(products.pop())
        place_values += reversed(products)
    sizes = [len(unit) for unit in units]
    raw_starts = np.cumsum([0, *np.maximum(unit_cells, BYTE_CODES)])
    features["place_value"] = place_values
    features["lane_start"], features["lane_cells"] = (
        np.repeat(raw_starts[:-1], sizes),
        np.repeat(unit_cells, sizes),
    )

    stripes = _Stripes(n_lanes, n_training, features, np.cumsum([0, *sizes]), raw_starts)
    features["ends_lane"][stripes.feature_starts[1:] - 1] = True
    row_sweeps = stripes.sweeps([0, len(units)])
    costs = np.add.reduceat((features["n_cells"] + 64) * (1 + features["is_category"]), stripes.feature_starts[:-1])
    middles = (np.cumsum(costs) - costs / 2) * team.size / costs.sum()
    borders = np.unique(np.searchsorted(middles, np.arange(team.size + 1)))
    part_sweeps = stripes.sweeps(borders.tolist())
    part_starts = np.searchsorted(part_sweeps["first_feature"], stripes.feature_starts[borders])

    memory = zeros(stripes.starts[-1], np.uint8)
    packing = _Packing(features=features, sweeps=row_sweeps, narrow=codes.narrow, stripes=memory, n_rows=n_training)
    team.run(_pack_block, packing, -(-n_training // _ROWS_PER_TASK))
    return Layout(features, memory, int(n_cells.sum()), int(raw_starts[-1]), row_sweeps, part_sweeps, part_starts)


def bundle(radices: np.ndarray, indices: np.ndarray, capacity: int) -> list[list[int]]:
    """Group features so that the product of each group's radices is at most `capacity`, largest first."""
    waiting = sorted(zip(radices[indices].tolist(), (-indices).tolist(), strict=True))
    lanes = []
    while waiting:
        product, negated = waiting.pop()
        lanes.append([-negated])
        while n_fitting := bisect.bisect_right(waiting, (capacity // product, 1)):
            radix, negated = waiting.pop(n_fitting - 1)
            product *= radix
            lanes[-1].append(-negated)
    return lanes


class _Stripes:
    """Cuts the lanes into stripes, and runs of lanes and wide categories into sweeps."""

    def __init__(
        self,
        n_lanes: int,
        n_rows: int,
        features: np.ndarray,
        feature_starts: np.ndarray,
        raw_starts: np.ndarray,
    ) -> None:
        self.n_lanes, self.features = n_lanes, features
        self.feature_starts, self.raw_starts = feature_starts, raw_starts
        n_stripes = -(-n_lanes // STRIPE_LANES)
        self.first_lanes = [min(stripe * STRIPE_LANES, n_lanes) for stripe in range(n_stripes + 1)]
        # A power of two, so that no row straddles two cache lines.
        self.widths = [1 << int(used - 1).bit_length() for used in np.diff(self.first_lanes)]
        self.starts = [0, *np.cumsum([(n_rows + n_rows % 2) * width for width in self.widths]).tolist()]

    def sweeps(self, borders: list[int]) -> np.ndarray:
        n_units = len(self.feature_starts) - 1
        cuts = sorted({*borders, *self.first_lanes, *range(self.n_lanes, n_units)})
        sweeps = []
        for start, stop in itertools.pairwise(cuts):
            n_shares = -(-(stop - start) // SWEEP_LANES)
            ends = [start + (stop - start) * share // n_shares for share in range(n_shares + 1)]
            sweeps += [self._sweep(ends[share], ends[share + 1], share, n_shares) for share in range(n_shares)]
        return np.array(sweeps, Sweep.dtype)

    def _sweep(self, start: int, stop: int, share: int, n_shares: int) -> tuple[int, ...]:
        fields = {
            "raw_start": self.raw_starts[start],
            "n_raw_cells": self.raw_starts[stop] - self.raw_starts[start],
            "first_feature": self.feature_starts[start],
            "stop_feature": self.feature_starts[stop],
            "share": share,
            "n_shares": n_shares,
        }
        if start >= self.n_lanes:
            fields["first_byte"] = self.features["column_start"][self.feature_starts[start]]
        else:
            stripe, lane = divmod(start, STRIPE_LANES)
            following = (stripe + 1) % len(self.widths)
            fields |= {"n_lanes": stop - start, "first_byte": self.starts[stripe] + lane}
            fields |= {"row_bytes": self.widths[stripe], "next_is_first": following == 0}
            fields |= {"next_byte": self.starts[following], "next_row_bytes": self.widths[following]}
        return tuple(fields.get(name, 0) for name in Sweep.kinds)


class _Packing(Struct):
    features: Span[Feature]
    sweeps: Span[Sweep]
    narrow: Span[UInt8]
    stripes: Span[UInt8]
    n_rows: int


@kernel
def _pack_block(packing: _Packing, task: int, thread: int) -> None:
    start = task * _ROWS_PER_TASK
    n_rows = lesser(_ROWS_PER_TASK, packing.n_rows - start)
    for index in range(len(packing.sweeps)):
        sweep = packing.sweeps[index]
        for place in range(sweep.first_feature, sweep.stop_feature if sweep.n_lanes else 0):
            feature, row_bytes = packing.features[place], sweep.row_bytes
            lane = (feature.lane_start - sweep.raw_start) // BYTE_CODES
            codes = packing.narrow[feature.column_start + start :]
            lanes = packing.stripes[sweep.first_byte + lane + start * row_bytes :]
            first_code, place_value = feature.first_code, feature.place_value
            for row in range(n_rows):
                lanes[row * row_bytes] += (codes[row] - first_code) * place_value
