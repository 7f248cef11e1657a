"""Calling a user's NumPy loss. On a long table the threads share out blocks of rows, which also stay in the cache."""

import contextvars

import numpy as np

from stagewise.losses import Loss
from stagewise.losses.rows import LossRows
from stagewise.runtime.team import Team

_BLOCK_ROWS = 1 << 14
_FEWEST_BLOCKS = 4
_NAMES = ("values", "gradients", "curvatures")


class UserTerms:
    def __init__(self, loss: Loss, y: np.ndarray, scores: np.ndarray, team: Team, uses_curvature: bool) -> None:
        self._loss, self._y, self._scores, self._team, self._uses_curvature = loss, y, scores, team, uses_curvature
        self._terms = np.empty((1, len(y))), np.empty_like(scores), np.empty_like(scores)
        self.rows = LossRows(**dict(zip(_NAMES, self._terms, strict=True)))
        self._blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(y), _BLOCK_ROWS)]
        self._takes_blocks, self._n_calls = loss.is_row_wise and len(self._blocks) > _FEWEST_BLOCKS, 0

    def update(self) -> None:
        """Fill `rows` for the present scores."""
        self._n_calls += 1
        if not self._takes_blocks:  # the loss's own arrays then serve, without a copy
            terms = (np.ascontiguousarray(each, np.float64) for each in self._checked(slice(None)))
            self.rows.assign(**dict(zip(_NAMES, terms, strict=True)))
        elif self._n_calls.bit_count() > 1:
            context = contextvars.copy_context()  # which holds the caller's np.errstate
            self._team.map(lambda block: context.copy().run(self._fill, block), self._blocks)
        else:
            self._fill(slice(None))
            self._takes_blocks = self._is_same_alone(self._blocks[1])

    def _is_same_alone(self, block: slice) -> bool:
        """A loss may look at other rows without saying so: at their mean, or at an array of its own."""
        try:
            alone = self._call(block)
        except Exception:
            return False
        return all(np.array_equal(own, whole[:, block]) for own, whole in zip(alone, self._terms, strict=True))

    def _fill(self, block: slice) -> None:
        for own, whole in zip(self._checked(block), self._terms, strict=True):
            whole[:, block] = own

    def _checked(self, block: slice) -> list[np.ndarray]:
        terms = self._call(block)
        if self._uses_curvature and terms[2].min() < 0:
            raise ValueError(f"The loss {self._loss!r} gave a negative curvature.")
        return terms

    def _call(self, block: slice) -> list[np.ndarray]:
        """The terms, each as outputs x rows."""
        scores, terms = self._scores[:, block], []
        raw = (scores[0] if len(scores) == 1 else scores.T).copy()
        shapes = raw.shape[:1], raw.shape, raw.shape
        for name, shape, given in zip(_NAMES, shapes, self._loss.terms(self._y[block], raw), strict=True):
            if np.shape(given) != shape and (np.ndim(given) or name != "curvatures"):
                raise ValueError(f"The loss {self._loss!r} gave {name} of shape {np.shape(given)}, not {shape}.")
            whole = np.asarray(given) if np.ndim(given) else np.broadcast_to(given, shape)
            terms.append(np.atleast_2d(whole.T))
        return terms
