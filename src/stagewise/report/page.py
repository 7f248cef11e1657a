"""One page that says what a model is, how good it is, and why."""

import html
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.explain.outcome import Fitted, counted, outcome_of
from stagewise.report import cautions, columns, description, figures, job_figures, jobs, scores
from stagewise.report.drivers import find_drivers
from stagewise.report.metrics import Score, by_class
from stagewise.report.rendering import render
from stagewise.report.rows import HELD_OUT, TRAINING, find_origin
from stagewise.report.scores import Findings
from stagewise.runtime.files import write_atomically

_SHOWN_CLASSES, _SHOWN_DERIVED = 40, 12


@dataclass(frozen=True, repr=False)
class Report:
    """A page that needs no other file, and its main findings."""

    html: str
    rows: str  # "held out", "validation", "mixed", "training" or "unknown"
    scores: tuple[Score, ...]  # on those rows, each with a `name`, a `value` and a constant's `baseline`
    warnings: tuple[str, ...]
    _text: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """If this fails, an old file stays whole."""
        write_atomically(check_path(path), self.html.encode())

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's stay apart."""
        look = "width:100%;height:720px;border:0"
        return f'<iframe title="Model report" sandbox="" style="{look}" srcdoc="{html.escape(self.html)}"></iframe>'


def check_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file, such as 'report.html', but is a {type(path).__name__}.")
    if os.path.splitext(path)[1].lower() not in (".html", ".htm"):
        raise ValueError(f"A report is an HTML page, so its path must end in .html, unlike {os.fspath(path)!r}.")
    return os.fspath(path)


def make_report(model: Fitted, X: Any, y: Any, sample_weight: Any = None, title: str | None = None) -> Report:
    own, outcome = model._fitted(), None if jobs.is_other_job(model) else outcome_of(model, X, y, sample_weight)
    if outcome:
        findings = Findings(outcome.truth, scores.measure(model, X, outcome), [outcome.truth])
        errors = figures.of_errors(outcome)
    else:
        findings, raw = jobs.examine(model, X, y, sample_weight)
        errors = job_figures.of_errors(own.loss, findings, raw)
    (truth, measured, targets), table = findings, own.schema.read(X, type(model).__name__)
    origin = find_origin(model, table, truth.rows)
    estimate = scores.fit_estimate(model, truth if origin.kind == TRAINING else None, X)
    is_new = origin.new_rows
    on_new_rows = [] if is_new is None or not outcome else scores.measure_part(model, X, outcome, is_new, table.n_rows)
    trusted = measured if origin.kind == HELD_OUT else on_new_rows
    classes = [] if truth.classes is None or not outcome else by_class(outcome)
    described, doubts = columns.survey(model, table, targets)
    warnings = cautions.gather(doubts, truth, origin, measured[0], estimate, classes)
    subject = "" if truth.name == "target" else f" of “{description.shorten(truth.name)}”"
    page = render(
        "report.html",
        title=f"Report on a model{subject}" if title is None else str(title),
        name=type(model).__name__,
        n_rows=len(truth.y),
        is_weighted=truth.weights is not None,
        has_offset=own.has_offset,
        origin=origin,
        scores=measured,
        estimate=estimate,
        on_new_rows=on_new_rows,
        n_new_rows=0 if is_new is None else int(is_new.sum()),
        verdict=scores.verdict(trusted[0] if trusted else estimate),
        warnings=warnings,
        classes=sorted(classes, key=lambda each: -each.n_rows)[:_SHOWN_CLASSES],
        n_classes=len(classes),
        errors=errors,
        drivers=find_drivers(model, X, table, np.arange(table.n_rows)[truth.rows]),
        learning=figures.of_learning(model),
        facts=description.facts(model),
        settings=description.settings(model),
        columns=described,
        n_columns=len(own.schema),
        derived=description.derived_features(model, _SHOWN_DERIVED),
    )
    lines = [f"Report on {counted(len(truth.y), 'row')}. {origin.headline}"]
    lines += [f"  {each.name}: {each.text(each.value)} (a constant: {each.text(each.baseline)})" for each in measured]
    lines += (
        [f"Held out by the fit: {estimate.name} {estimate.text(estimate.value)}"]
        if estimate and not estimate.is_doubted
        else []
    )
    lines += [f"Warning: {each}" for each in warnings]
    return Report(page, origin.kind, tuple(measured), tuple(map(str, warnings)), "\n".join(lines))
