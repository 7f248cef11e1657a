"""What a model is explained by: the table's own columns, and then the crosses that its trees test."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from stagewise.data.derived import source_columns
from stagewise.model.model import Model

CROSS = "cross"


class Term(NamedTuple):
    name: str
    kind: str  # its column's, or "cross"
    columns: tuple[int, ...]  # positions in the schema, ascending


def refuse_borrowed(model: Model, purpose: str, advice: str) -> None:
    """A user's estimator is opaque, and reads X itself rather than a table."""
    if model.learners or model.init_estimator:
        cause = "a base_learner" if model.learners else "an estimator as init"
        raise ValueError(f"{purpose} needs a model made of trees alone, but this one was fitted with {cause}. {advice}")


def find_terms(model: Model, splits: np.ndarray) -> tuple[tuple[Term, ...], np.ndarray]:
    """The terms, and the term of each split. All the features made from one set of columns are one term."""
    schema = model.schema
    sources = [tuple(sorted(set(columns))) for columns in source_columns(len(schema), model.derived)]
    used = np.flatnonzero(np.bincount(splits["feature"], minlength=len(sources)))
    crosses = sorted({sources[feature] for feature in used if len(sources[feature]) > 1})
    terms: dict[str, Term] = {}
    for columns in sources[: len(schema)] + crosses:
        name = unused_name(" & ".join(str(schema.columns[index].name) for index in columns), terms)
        terms[name] = Term(name, CROSS if len(columns) > 1 else schema.columns[columns[0]].kind, columns)
    places = {term.columns: place for place, term in enumerate(terms.values())}
    by_feature = np.array([places.get(columns, -1) for columns in sources], np.int32)
    return tuple(terms.values()), by_feature[splits["feature"]]


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "'"
    return name
