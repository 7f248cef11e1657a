"""Whether the rows of a report were trained on. In doubt, they are never called held out."""

from typing import NamedTuple

import numpy as np

from stagewise.data.fingerprint import Fingerprint, hash_rows
from stagewise.data.table import Table
from stagewise.explain.outcome import Fitted

HELD_OUT, VALIDATION, MIXED, TRAINING, UNKNOWN = "held out", "validation", "mixed", "training", "unknown"
_TAGS = {
    HELD_OUT: "held-out rows",
    VALIDATION: "validation rows",
    MIXED: "partly training rows",
    TRAINING: "training rows",
    UNKNOWN: "perhaps training rows",
}
_STRAY_SHARE = 0.02  # of chance repeats, which real tables have, among rows that still count as held out
_MOST_SHARE = 0.9
_REPEATING_SHARE = 0.02
_SHARED_VALIDATION = 0.2


class Origin(NamedTuple):
    kind: str
    headline: str
    detail: str
    new_rows: np.ndarray | None = None  # among mixed rows, a mask of those that the fit surely did not have

    @property
    def tag(self) -> str:
        return _TAGS[self.kind]


def find_origin(model: Fitted, table: Table, rows: np.ndarray | slice) -> Origin:
    fingerprint: Fingerprint | None = model._fingerprint
    doubt = "It is not known whether the model was trained on these rows."
    caution = "If it was, their scores are better than new rows will get."
    if fingerprint is None:
        return Origin(UNKNOWN, doubt, f"This model keeps no record of its training rows. {caution}")
    hashes = hash_rows(table)[rows]
    trained, validated = fingerprint.training.overlap(hashes), fingerprint.validation.overlap(hashes)
    if trained is None or (validated is None and trained <= _STRAY_SHARE):
        return Origin(UNKNOWN, doubt, f"They are too few to check against the sample that the model keeps. {caution}")
    about = "" if fingerprint.training.share == 1 else "about "
    has_other_rows = bool(model._fitted().init_estimator) and _was_fitted_before(model.init)
    if trained > _STRAY_SHARE:
        detail = "A model partly remembers its training rows, so new rows are likely to score worse."
        if len(np.unique(hashes)) < (1 - _REPEATING_SHARE) * len(hashes):
            detail += " This table repeats rows, so a row that was set aside may still equal one that was trained on."
        if trained >= _MOST_SHARE:
            return Origin(TRAINING, "The model was trained on these rows, or on identical ones.", detail)
        is_exact = all(sample.share == 1 for sample in fingerprint) and not has_other_rows
        is_new = ~np.isin(hashes, np.concatenate([sample.hashes for sample in fingerprint]))
        headline = f"Of these rows, {about}{trained:.0%} are identical to training rows."
        return Origin(MIXED, headline, detail, is_new if is_exact and is_new.any() else None)
    if validated and validated > _STRAY_SHARE:
        amount = "These rows" if validated >= _MOST_SHARE else "Some of these rows"
        detail = (
            "The model did not learn from them, but a fit may use them to choose when to stop, which flatters a little."
        )
        return Origin(VALIDATION, f"{amount} were the validation rows of the fit.", detail)
    if has_other_rows:
        return Origin(UNKNOWN, doubt, f"It starts from another model, whose training rows are not known. {caution}")
    if trained:
        found = f"Only {about}{max(trained, 0.001):.1%} of them are identical to a training row."
    elif about:
        most = 3 / (fingerprint.training.share * len(hashes))
        found = "None of them is found in the sample of training rows that the model keeps a record of."
        found += f" That check would probably have noticed if {most:.0%} of them were." * (most > _STRAY_SHARE)
    else:
        found = "None of them is identical to a training row."
    return Origin(HELD_OUT, "These rows were held out: the model was not trained on them.", found)


def doubt_validation(model: Fitted) -> str:
    """Why the fit's validation rows do not count as held out; or nothing, if they do."""
    fingerprint: Fingerprint | None = model._fingerprint
    if fingerprint and len(given := fingerprint.validation.hashes):
        is_shared = (fingerprint.training.overlap(given) or 0.0) > _SHARED_VALIDATION
        return "Many of them are identical to training rows." * is_shared
    return "An earlier fit of this warm start may have been trained on them." * bool(model.params_.get("warm_start"))


def _was_fitted_before(estimator: object) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    except TypeError:  # init has been set to something else since the fit
        return True
    return True
