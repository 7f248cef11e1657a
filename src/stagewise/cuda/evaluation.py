"""Every row's loss, gradient and curvature, from the loss's own kernel; and their order-free sums."""

import functools
from types import FunctionType
from typing import Any

import numpy as np

from stagewise.cuda.blocks import BLOCK, block_share, warp_max, warp_sum
from stagewise.cuda.compiler import CardKernel, on_card
from stagewise.cuda.driver import Card
from stagewise.cuda.primitives import WARP, add_atomically, private_span, thread_index, with_length
from stagewise.losses.compiled import CompiledLoss, LossRows
from stagewise.runtime import sums
from stagewise.runtime.intrinsics import greater
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.sums import ENTRY, TALLY_LENGTH, limbs, window_of

_THREAD_ROWS = 8
_TILE_ROWS = BLOCK * _THREAD_ROWS
_FIRST_MAGNITUDE = 2  # after the training and the validation loss
_row_values, _one_float, _one_desk = (
    private_span(float, _THREAD_ROWS),
    private_span(float, 1),
    private_span(LossRows, 1),
)


class _Evaluation(Struct):
    n_outputs: int
    n_training: int
    targets: Span[float]
    weights: Span[float]  # empty if all are 1
    scores: Span[float]
    gradients: Span[float]
    curvatures: Span[float]
    tallies: Span[int]


@on_card
def _add_to_tally(values: Span[float], tally: Span[int]) -> None:
    """The values of a warp's threads are one block of `runtime.sums`."""
    top = high = middle = low = 0
    for place in range(_THREAD_ROWS):
        top = greater(top, window_of(values[place]))
    top = warp_max(top)
    for place in range(_THREAD_ROWS):
        first, second, third = limbs(values[place], top)
        high, middle, low = high + first, middle + second, low + third
    high, middle, low, lane = warp_sum(high), warp_sum(middle), warp_sum(low), thread_index() % WARP
    if lane < ENTRY:
        add_atomically(
            tally, top * ENTRY + lane, high if lane == 0 else middle if lane == 1 else low if lane == 2 else 1
        )


@on_card
def _add_magnitudes(job: _Evaluation, first: int, stop: int) -> None:
    """Weigh the gradients and curvatures of this thread's rows, and tally their sizes."""
    values = _row_values()
    for turn in range(2 * job.n_outputs):
        terms = (job.curvatures if turn & 1 else job.gradients)[(turn >> 1) * len(job.targets) :]
        for place in range(_THREAD_ROWS):
            row = first + place * BLOCK
            values[place] = terms[row] if row < stop else 0.0
        for place in range(_THREAD_ROWS):
            row = first + place * BLOCK
            if len(job.weights) and row < stop:
                terms[row] = values[place] = values[place] * job.weights[row]
            values[place] = abs(values[place])
        _add_to_tally(values, job.tallies[(_FIRST_MAGNITUDE + turn) * TALLY_LENGTH :])


@inline
def _load_float(span: Span[float], index: int) -> float:
    return span[index]


@inline
def _store_float(span: Span[float], index: int, value: float) -> None:
    span[index] = value


def _in_one_lane(function: Any) -> Any:
    """The same code, with `runtime.lanes`' vectors of floats one wide: on a card the threads are the lanes."""
    names = function.__globals__ | {"N_FLOATS": 1, "load_floats": _load_float, "store_floats": _store_float}
    return FunctionType(function.__code__, names, closure=function.__closure__)


@functools.cache
def evaluation_kernel(fill_terms: kernel) -> CardKernel:
    fill = on_card(_in_one_lane(fill_terms.function))

    def evaluate(job: _Evaluation) -> None:
        rows, values = _one_desk()[0], _row_values()
        rows.n_outputs, rows.targets, rows.scores = job.n_outputs, job.targets, job.scores
        rows.values = with_length(_one_float(), len(job.targets))
        for part in range(2):  # the training rows, then the validation rows
            start, stop = (job.n_training, len(job.targets)) if part else (0, job.n_training)
            for tile in block_share((stop - start + _TILE_ROWS - 1) // _TILE_ROWS):
                first = start + tile * _TILE_ROWS + thread_index()
                for place in range(_THREAD_ROWS):
                    row, values[place] = first + place * BLOCK, 0.0
                    if row < stop:
                        rows.gradients, rows.curvatures = job.gradients[row:], job.curvatures[row:]
                        fill(rows, row, row + 1)
                        values[place] = rows.values[0] * job.weights[row] if len(job.weights) else rows.values[0]
                _add_to_tally(values, job.tallies[part * TALLY_LENGTH :])
                if part == 0:
                    _add_magnitudes(job, first, stop)

    return CardKernel(evaluate, BLOCK, fill_terms.function.__qualname__.rpartition(".")[2].strip("_"))


class Evaluator:
    """Owns the rows' scores, gradients and curvatures, which lie output by output."""

    def __init__(
        self, card: Card, loss: CompiledLoss, y: np.ndarray, weights: np.ndarray | None, n_training: int
    ) -> None:
        self._card, self._kernel = card, evaluation_kernel(loss.kernel)
        self.scores, self.gradients, self.curvatures = (
            card.empty(loss.n_outputs * len(y), np.float64) for _ in range(3)
        )
        n_totals = _FIRST_MAGNITUDE + 2 * loss.n_outputs
        self._tallies = card.empty(n_totals * TALLY_LENGTH, np.int64)
        self._downloaded = card.pinned(n_totals * TALLY_LENGTH, np.int64).reshape(n_totals, -1)
        self._job = _Evaluation(
            n_outputs=loss.n_outputs,
            n_training=n_training,
            targets=card.upload(y),
            weights=card.upload(np.empty(0) if weights is None else weights),
            scores=self.scores,
            gradients=self.gradients,
            curvatures=self.curvatures,
            tallies=self._tallies,
        )

    def totals(self) -> list[float]:
        """The training and the validation loss; then by output, the sums of gradients' sizes and of curvatures."""
        self._card.clear(self._tallies)
        self._card.launch(self._kernel, self._job)
        return list(map(sums.total, self._card.download(self._tallies.address, self._downloaded).tolist()))
