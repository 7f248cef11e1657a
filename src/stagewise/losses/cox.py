"""Cox's partial likelihood. The columns of y bound a row's time: equal for an event, and up to infinity if censored."""

from dataclasses import dataclass

import numpy as np

from stagewise.losses.linked import LinkedLoss
from stagewise.losses.tweedie import LOG_STEP_LIMIT
from stagewise.runtime.arrays import log_of
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.intrinsics import clear, greater
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.team import Team

_LEAST_LOG_RISK = -300.0  # below the highest, so that no risk set sums to nothing


class _Risks(Struct):
    """A row's *cell* is twice the number of event times up to its own, plus 1 if it has an event."""

    is_efron: bool
    cells: Span[Int32]
    weights: Span[float]
    n_events: Span[int]  # by event time, from 1
    event_weights: Span[float]
    risks: Span[float]  # by cell
    hazards: Span[float]  # by cell: cumulative, for the risk of the highest score
    logs: Span[float]  # by cell: for events, the mean logarithm of their denominators
    top: float
    scores: Span[float]
    terms: Span[float]


@kernel
def _fill(job: _Risks) -> None:
    scores, cells, risks, hazards, logs, n_rows = (
        job.scores,
        job.cells,
        job.risks,
        job.hazards,
        job.logs,
        len(job.cells),
    )
    values, gradients, curvatures, top = job.terms, job.terms[n_rows:], job.terms[2 * n_rows :], scores[0]
    for row in range(n_rows):
        top = greater(scores[row], top)
    for row in range(n_rows):
        curvatures[row] = exp(greater(scores[row] - top, _LEAST_LOG_RISK))
    clear(risks)
    for row in range(n_rows):
        risks[cells[row]] += curvatures[row] * job.weights[row]
    later = 0.0
    for time in range(len(job.n_events) - 1, 0, -1):
        survivors, failing, n_events = later + risks[2 * time], risks[2 * time + 1], job.n_events[time]
        n_turns = n_events if job.is_efron else 1  # Efron's tied events leave the risk set in equal turns
        whole = own = logarithms = 0.0
        for turn in range(n_turns):
            left = (n_turns - turn) / n_turns
            inverse = 1.0 / (survivors + left * failing)
            whole, own, logarithms = whole + inverse, own + left * inverse, logarithms - log(inverse)
        weight, later = job.event_weights[time] / n_turns, survivors + failing
        hazards[2 * time], hazards[2 * time + 1], logs[2 * time + 1] = (
            whole * weight,
            own * weight,
            logarithms / n_turns,
        )
    for cell in range(2, len(hazards), 2):
        hazards[cell + 1] += hazards[cell - 2]
        hazards[cell] += hazards[cell - 2]
    for row in range(n_rows):
        cell = cells[row]
        event, curvatures[row] = float(cell & 1), curvatures[row] * hazards[cell]
        values[row], gradients[row] = logs[cell] + event * (top - scores[row]), curvatures[row] - event
    job.top = top


class RiskSets:
    def __init__(self, y: np.ndarray, weights: np.ndarray | None, is_efron: bool) -> None:
        has_event, weights = y[:, 0] == y[:, 1], np.ones(len(y)) if weights is None else np.array(weights, np.float64)
        self.times = np.unique(y[has_event, 0])
        slots, n_slots = np.searchsorted(self.times, y[:, 0], "right"), len(self.times) + 1
        self._hazards = np.zeros(2 * n_slots)
        self._job = _Risks(
            is_efron=is_efron,
            cells=(2 * slots + has_event).astype(np.int32),
            weights=weights,
            n_events=np.bincount(slots[has_event], minlength=n_slots),
            event_weights=np.bincount(slots, weights * has_event, n_slots),
            risks=np.zeros(2 * n_slots),
            hazards=self._hazards,
            logs=np.zeros(2 * n_slots),
        )

    def fill(self, scores: np.ndarray, terms: np.ndarray, team: Team | None = None, wants_slopes: bool = True) -> None:
        self._job.assign(scores=scores, terms=terms)
        _fill.call(self._job.address)

    def log_baseline(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of the cumulative hazard of a score of 0, at each of `times`."""
        self.fill(np.ascontiguousarray(scores), np.empty((3, len(scores))))
        return log_of(self._hazards[2::2]) - self._job.top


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
