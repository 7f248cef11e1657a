"""Warnings about the rows and the scores, in plain words."""

from collections import defaultdict
from collections.abc import Iterator

from stagewise.explain.outcome import Truth, counted
from stagewise.report.description import listed, shorten
from stagewise.report.metrics import ClassScore, Score
from stagewise.report.rows import HELD_OUT, TRAINING, Origin
from stagewise.report.suspects import KNOWN_GROUPS, Caution

_FEW_ROWS, _FEW_IN_CLASS = 100, 20
_MOST_OF_A_KIND = 4
_ORDER = ("giveaway", KNOWN_GROUPS, "useless", "too good", "worse", "identifier", "rare class")


def gather(
    of_columns: list[Caution],
    truth: Truth,
    origin: Origin,
    first: Score,
    estimate: Score | None,
    classes: list[ClassScore],
) -> list[Caution]:
    """The gravest first, and only a few of each kind. `first` is the score by which the model is judged."""
    by_kind = defaultdict(list)
    for caution in (*of_columns, *_of_scores(truth, origin, first, estimate), *_of_classes(classes)):
        if caution.kind != KNOWN_GROUPS or origin.kind != TRAINING:  # of which that goes without saying
            by_kind[caution.kind].append(caution)
    found = []
    for kind in sorted(by_kind, key=lambda kind: _ORDER.index(kind) if kind in _ORDER else len(_ORDER)):
        *shown, last = by_kind[kind][:_MOST_OF_A_KIND]
        if n_left := len(by_kind[kind]) - len(shown) - 1:
            last = last._replace(detail=f"{last.detail} The same goes for {counted(n_left, 'more column')}.")
        found += [*shown, last]
    return found


def _of_scores(truth: Truth, origin: Origin, first: Score, estimate: Score | None) -> Iterator[Caution]:
    if len(truth.y) < _FEW_ROWS:
        detail = "Scores on so few can differ a lot by chance."
        yield Caution("few rows", f"This report rests on only {counted(len(truth.y), 'row')}.", detail)
    expected = estimate if estimate and not estimate.is_doubted and estimate.name == first.name else None
    judged = expected if expected and expected.baseline and origin.kind == TRAINING else first
    lead = ((judged.baseline or 0.0) - judged.value) * (-1 if judged.is_merit else 1)
    if judged.baseline and lead <= 0.005 * abs(judged.baseline):
        name = judged.name if judged.name[:2].isupper() else judged.name.lower()
        detail = f"Its {name} is {judged.text(judged.value)}, against {judged.text(judged.baseline)}."
        yield Caution("useless", "The model does no better than a constant guess.", detail)
    if expected and expected.value > 0 and origin.kind == HELD_OUT and len(truth.y) >= _FEW_ROWS and not first.is_merit:
        found, measured = first.text(first.value), first.text(expected.value)
        both = f"Their {first.name.lower()} is {found}, where the fit measured {measured}."
        if first.value < expected.value / 2:
            advice = "They may be easier, or altered copies of training rows, which a report cannot recognise."
            yield Caution("too good", "These rows score far better than expected.", f"{both} {advice}")
        elif first.value > 1.5 * expected.value:
            advice = "They may differ from the training rows, for example by coming from a later time."
            yield Caution("worse", "These rows score much worse than expected.", f"{both} {advice}")


def _of_classes(classes: list[ClassScore]) -> Iterator[Caution]:
    if rare := sorted((each for each in classes if each.n_rows < _FEW_IN_CLASS), key=lambda each: each.n_rows):
        counts = listed([f"“{shorten(each.label, 24)}” ({counted(each.n_rows, 'row')})" for each in rare], 6)
        headline = "One class has few rows." if len(rare) == 1 else f"{len(rare):,} classes have few rows."
        yield Caution("rare class", headline, f"In this table: {counts}. Figures on so few are unreliable.")
