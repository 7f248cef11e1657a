"""The journal that a `Checkpoint` asks for."""

import contextlib
from numbers import Integral
from pathlib import Path
from typing import Any

from stagewise.boosting.journal import Journal
from stagewise.boosting.plan import Plan
from stagewise.callbacks import Checkpoint
from stagewise.data.fingerprint import hash_rows
from stagewise.estimators.problem import Rows
from stagewise.runtime.digest import digest


def journal_for(given: dict[str, Any], plan: Plan, training: Rows) -> contextlib.AbstractContextManager[Journal | None]:
    checkpoints = [each for each in given["callbacks"] or () if isinstance(each, Checkpoint)]
    if not checkpoints:
        return contextlib.nullcontext()
    if len(checkpoints) > 1:
        raise ValueError("callbacks has more than one Checkpoint. Give one.")
    if not isinstance(given["random_state"], Integral):
        raise ValueError("A Checkpoint needs a number for random_state, so that the resumed fit draws the same rows.")
    if plan.base_learner is not None or plan.device == "cuda":
        what = "base_learner" if plan.base_learner is not None else 'device="cuda"'
        raise ValueError(
            f"A Checkpoint cannot resume a fit with {what}. Save the model in a callback, and use warm_start."
        )
    _, y, weights, _ = training.labelled
    fit = digest(*plan.essentials, y, weights, hash_rows(training.table))
    return Journal(Path(checkpoints[0].path), checkpoints[0].seconds, fit).kept_until_done()
