"""Vector leaves: one tree a round for all outputs. Its splits are found on a sketch, and its leaves hold every output.

Each output's gradient is added, with a random sign, to one of a few columns that share one hessian. A split's gain on
those is an unbiased estimate of its gain on all, and with no more outputs than columns it is exact.
"""

from dataclasses import replace

import numpy as np

from stagewise.boosting.folds import shuffle
from stagewise.boosting.holder import CpuHolder, told
from stagewise.boosting.leaf_passes import LeafPasses, sum_by_leaf
from stagewise.boosting.sampling import Sample
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses import Loss
from stagewise.losses.links import Identity
from stagewise.runtime.hashing import COLUMN_DRAW, SIGN_DRAW, mix
from stagewise.runtime.intrinsics import clear, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct, zeros
from stagewise.runtime.turns import run_in_turns
from stagewise.trees.grower import TreeSettings
from stagewise.trees.tree import Tree

_WIDTH, _TILE_ROWS, _SCORES_PER_CALL = 4, 2048, 1 << 26
Magnitudes = list[tuple[float, float]]


class _Projection(Struct):
    first_task: int
    n_rows: int
    slope_width: int  # 1 if every hessian is 1, else 2
    columns: Span[int]  # by output
    gradient_weights: Span[float]
    hessian_weights: Span[float]
    slopes: Span[float]
    sketch: Span[float]


@kernel
def _project_tile(job: _Projection, task: int, thread: int) -> None:
    width, first = job.slope_width, (job.first_task + task) * _TILE_ROWS
    n_rows, stride = lesser(_TILE_ROWS, job.n_rows - first), width * job.n_rows
    for start in range(width * first, len(job.sketch), stride):
        clear(job.sketch[start:][: width * n_rows])
    shared = job.sketch[width * first :]
    for output in range(len(job.columns)):
        slopes, column = job.slopes[output * stride + width * first :], shared[job.columns[output] * stride :]
        gradient_weight, hessian_weight = job.gradient_weights[output], job.hessian_weights[output]
        if width == 1:
            for row in range(n_rows):
                column[row] += gradient_weight * slopes[row]
            continue
        for row in range(n_rows):
            column[2 * row] += gradient_weight * slopes[2 * row]
            shared[2 * row + 1] += hessian_weight * slopes[2 * row + 1]
    for start in range(stride, len(job.sketch) * (width - 1), stride):
        for row in range(n_rows):
            shared[start + 2 * row + 1] = shared[2 * row + 1]


def has_vectors(settings: TreeSettings) -> bool:
    return settings.n_outputs > 1 and settings.shared_hessians


def sketched(settings: TreeSettings) -> TreeSettings:
    """Those of the grower: the same, unless leaves are vectors."""
    if not has_vectors(settings):
        return settings
    free = {"l1_regularization": 0.0, "max_delta_step": None, "step_limit": np.inf, "parent_rows": 0.0}
    width = min(settings.n_outputs, _WIDTH)  # the grower adds up the columns' hessians before it checks their least sum
    return replace(settings, n_outputs=width, min_child_weight=width * settings.min_child_weight, **free)  # type: ignore[arg-type]


class _Projector:
    """The rows' side."""

    def __init__(self, rows: ThreadHolder) -> None:
        self._team, (n_outputs, n_rows, slope_width) = rows.team, rows.slopes.shape
        sketch = zeros((rows.grower.settings.n_outputs, n_rows, slope_width), np.float64)
        self._job = _Projection(n_rows=n_rows, slope_width=slope_width, slopes=rows.slopes, sketch=sketch)
        self._turns = -(-n_rows // _TILE_ROWS), _SCORES_PER_CALL // (_TILE_ROWS * n_outputs)
        rows.share(slopes=sketch)

    @told
    def project(self, columns: np.ndarray, gradient_weights: np.ndarray, hessian_weights: np.ndarray) -> None:
        self._job.assign(columns=columns, gradient_weights=gradient_weights, hessian_weights=hessian_weights)
        run_in_turns(self._team, _project_tile, self._job, *self._turns)


class Sketch:
    def __init__(self, holder: CpuHolder, passes: LeafPasses, loss: Loss, settings: TreeSettings) -> None:
        self._projector, self._passes, self._loss, self._settings = holder.hand(_Projector), passes, loss, settings

    def project(self, key: int, magnitudes: Magnitudes) -> Magnitudes:
        """Fill the sketch, and return its magnitudes. Each output has the same say, whatever its unit."""
        gradients, hessians = np.transpose(magnitudes)
        n_outputs, width = len(gradients), min(len(gradients), _WIDTH)
        sizes = gradients if isinstance(self._loss.link, Identity) else np.sqrt(hessians)
        weights, shares = (
            np.divide(each.mean(), each, out=np.zeros(n_outputs), where=each > 1e-100 * each.max())
            for each in (sizes, hessians)
        )
        shares /= n_outputs
        columns = shuffle(n_outputs, mix(key, COLUMN_DRAW)) % width
        signs = 1.0 - 2.0 * (mix(mix(key, SIGN_DRAW), np.arange(n_outputs)) & 1)
        self._projector.project(columns, signs * weights, shares)
        return [(each, float(hessians.mean())) for each in np.bincount(columns, weights * gradients).tolist()]

    def values(self, tree: Tree, sample: Sample) -> np.ndarray:
        """Leaves x outputs, for a tree that was grown on the sketch."""
        settings, sums = self._settings, sum_by_leaf(self._passes, len(tree.values), sample).T.copy()
        if settings.unit_hessians:
            sums[1] = tree.leaf_rows[:, None]
        steps = self._shrunk_steps(sums, tree) if settings.parent_rows else self._steps(sums)
        return np.clip(steps, -settings.step_limit, settings.step_limit) * settings.learning_rate

    def _steps(self, sums: np.ndarray) -> np.ndarray:
        l1, bound = self._settings.l1_regularization, self._settings.max_delta_step or np.inf
        pulls, masses = np.clip(sums[0], -l1, l1) - sums[0], sums[1] + self._settings.l2_regularization
        return np.clip(np.divide(pulls, masses, out=np.zeros_like(pulls), where=masses > 1e-200), -bound, bound)

    def _shrunk_steps(self, sums: np.ndarray, tree: Tree) -> np.ndarray:
        """As the grower shrinks leaves: the step from a node to its child counts for less the fewer rows it had."""
        parted, n_rows = tree.splits["leaf"].tolist(), tree.leaf_rows.astype(np.float64)
        sides, kept = np.empty((2, len(parted), 2, sums.shape[2])), np.empty(len(parted))
        for index, leaf in reversed(list(enumerate(parted))):  # undo the splits, down to the root in leaf 0
            sides[:, index, 0], sides[:, index, 1] = sums[:, leaf], sums[:, index + 1]
            sums[:, leaf] += sums[:, index + 1]
            n_rows[leaf] += n_rows[index + 1]
            kept[index] = n_rows[leaf] / (n_rows[leaf] + self._settings.parent_rows)
        changes = (self._steps(sides) - self._steps(sides.sum(axis=2, keepdims=True))) * kept[:, None, None]
        steps = self._steps(sums)
        for index, leaf in enumerate(parted):
            steps[index + 1], steps[leaf] = steps[leaf] + changes[index, 1], steps[leaf] + changes[index, 0]
        return steps
