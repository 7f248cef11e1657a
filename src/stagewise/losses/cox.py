"""Cox's partial likelihood. The columns of y bound a row's time: equal for an event, and up to infinity if censored."""

from dataclasses import dataclass

import numpy as np

from stagewise.losses.linked import LinkedLoss
from stagewise.losses.tweedie import LOG_STEP_LIMIT
from stagewise.runtime.arrays import log_of
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.intrinsics import choose, clear, greater
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats
from stagewise.runtime.team import Team

_LEAST_LOG_RISK = -300.0  # below the highest, so that no risk set sums to nothing


class _Risks(Struct):
    """A row's *cell* is twice the number of event times up to its own, plus 1 if it has an event.

    A *turn* is one term of the partial likelihood. Under Efron's rule each tied event has its own.
    """

    cells: Span[Int32]
    weights: Span[float]
    times: Span[Int32]  # by turn, rising from 1
    lefts: Span[float]  # the share of the tied events that are still at risk
    shares: Span[float]  # 1 over the turns of its time
    turn_weights: Span[float]
    inverses: Span[float]
    logarithms: Span[float]
    risks: Span[float]  # by cell
    results: Span[float]  # by cell: the cumulative hazard of the highest score, and an event's mean log denominator
    top: float
    scores: Span[float]
    terms: Span[float]


@inline
def _take_turns(job: _Risks) -> None:
    """From `risks` to `results`. The divisions and logarithms have a loop of their own, which vectorises."""
    risks, results, times, lefts, inverses = job.risks, job.results, job.times, job.lefts, job.inverses
    later, logarithms = 0.0, job.logarithms
    for cell in range(len(risks) - 2, 0, -2):
        risks[cell], later = later + risks[cell], later + (risks[cell] + risks[cell + 1])
    for turn in range(len(times)):
        inverses[turn] = risks[2 * times[turn]] + lefts[turn] * risks[2 * times[turn] + 1]
    for turn in range(0, len(times), N_FLOATS):
        denominators = load_floats(inverses, turn)
        store_floats(logarithms, turn, log(denominators) * load_floats(job.shares, turn))
        store_floats(inverses, turn, load_floats(job.turn_weights, turn) / denominators)
    whole = own = mean_log = 0.0
    for turn in range(len(times)):
        is_first, result = lefts[turn] == 1.0, results[4 * times[turn] :]
        own = choose(is_first, whole, own) + lefts[turn] * inverses[turn]
        whole, mean_log = whole + inverses[turn], choose(is_first, 0.0, mean_log) + logarithms[turn]
        result[0], result[2], result[3] = whole, own, mean_log


@kernel
def _fill(job: _Risks) -> None:
    scores, cells, weights, risks, results = job.scores, job.cells, job.weights, job.risks, job.results
    n_rows, top = len(cells), scores[0]
    values, gradients, curvatures = job.terms, job.terms[n_rows:], job.terms[2 * n_rows :]
    for row in range(n_rows):
        top = greater(scores[row], top)
    for row in range(0, n_rows, N_FLOATS):
        store_floats(curvatures, row, exp(greater(load_floats(scores, row) - top, _LEAST_LOG_RISK)))
    clear(risks)
    for row in range(n_rows):
        risks[cells[row]] += curvatures[row] * weights[row]
    _take_turns(job)
    for row in range(n_rows):
        cell = cells[row]
        event, expected = float(cell & 1), curvatures[row] * results[2 * cell]
        values[row] = results[2 * cell + 1] + event * (top - scores[row])
        gradients[row], curvatures[row] = expected - event, expected
    job.top = top


class RiskSets:
    def __init__(self, y: np.ndarray, weights: np.ndarray | None, is_efron: bool) -> None:
        has_event, weights = y[:, 0] == y[:, 1], np.ones(len(y)) if weights is None else np.array(weights, np.float64)
        distinct, places = np.unique(y[:, 0], return_inverse=True)
        is_event_time = np.bincount(places[has_event], minlength=len(distinct)) > 0
        self.times, slots = distinct[is_event_time], np.cumsum(is_event_time)[places]
        n_slots = len(self.times) + 1
        n_turns = np.minimum(np.bincount(slots[has_event], minlength=n_slots), len(y) if is_efron else 1)
        times = np.repeat(np.arange(n_slots), n_turns)
        self._results = np.zeros(4 * n_slots)
        self._job = _Risks(
            cells=(2 * slots + has_event).astype(np.int32),
            weights=weights,
            times=times.astype(np.int32),
            lefts=(np.cumsum(n_turns)[times] - np.arange(len(times))) / n_turns[times],
            shares=1.0 / n_turns[times],
            turn_weights=np.bincount(slots, weights * has_event, n_slots)[times] / n_turns[times],
            inverses=np.empty(len(times)),
            logarithms=np.empty(len(times)),
            risks=np.zeros(2 * n_slots),
            results=self._results,
        )

    def fill(self, scores: np.ndarray, terms: np.ndarray, team: Team | None = None, wants_slopes: bool = True) -> None:
        self._job.assign(scores=scores, terms=terms)
        _fill.call(self._job.address)

    def log_baseline(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of the cumulative hazard of a score of 0, at each of `times`."""
        self.fill(np.ascontiguousarray(scores), np.empty((3, len(scores))))
        return log_of(self._results[4::4]) - self._job.top


@dataclass(frozen=True)
class Cox(LinkedLoss):
    """The negative partial log-likelihood, with Efron's or Breslow's rule for ties. The score is the log of the risk.

    The curvature is a row's expected number of events, a little above the second derivative.
    """

    ties: str = "efron"

    def __post_init__(self) -> None:
        if self.ties not in ("efron", "breslow"):
            raise ValueError(f'Cox: ties must be "efron" or "breslow", not {self.ties!r}.')

    @property
    def step_limit(self) -> float:
        return LOG_STEP_LIMIT

    @property
    def target_words(self) -> str:
        return 'exact or right-censored times from 0 up; loss="aft" takes intervals'

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        self.check_shape(y)
        lower, upper = y.T
        return np.isfinite(lower) & (lower >= 0) & ((upper == lower) | (upper == np.inf))

    def arrange(self, y: np.ndarray, weights: np.ndarray | None) -> RiskSets:
        return RiskSets(y, weights, self.ties == "efron")
