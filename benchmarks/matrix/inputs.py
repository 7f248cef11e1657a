"""The base case in each container, and two sparse tables."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse

from benchmarks.libraries import LIBRARIES
from benchmarks.matrix.calls import command_cells
from benchmarks.matrix.case import SEED, TEST_ROWS, Case, mixed, only
from benchmarks.matrix.race import Cell, Conditions
from benchmarks.matrix.shapes import labelled, skewed_levels
from benchmarks.tables import Split, as_text_frame

_PEERS = LIBRARIES[1:]


def _frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x").copy()


def _to_pandas(frame: Any) -> pd.DataFrame:
    return frame.to_pandas()


def _one_hot(n_rows: int) -> Split:
    random, sizes = np.random.default_rng(SEED), np.array([2, 4, 7, 12, 24, 31, 60, 90, 150, 300, 320, 600])
    columns = skewed_levels(random, n_rows + TEST_ROWS, sizes) + np.cumsum(sizes) - sizes
    X = scipy.sparse.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * len(sizes)))
    return labelled(X, X @ random.normal(size=X.shape[1]), n_rows)


def _word_weights(n_rows: int) -> Split:
    """Like TF-IDF: about 30 of 4,000 words in a row, the commoner ones first."""
    random, n_all = np.random.default_rng(SEED), n_rows + TEST_ROWS
    words = skewed_levels(random, n_all, np.full(30, 4000)).ravel()
    X = scipy.sparse.csr_matrix((random.gamma(4, 0.1, len(words)), (np.repeat(np.arange(n_all), 30), words)))
    return labelled(X, X @ random.normal(size=X.shape[1]), n_rows)


def cells(conditions: Conditions) -> Iterator[Cell]:
    numbers: dict[str, tuple[Callable[[np.ndarray], Any], tuple[str, ...]]] = {  # and the peers that need pandas
        "float32, Fortran order": (np.asfortranarray, ()),
        "float64, C order": (partial(np.array, dtype=float), ()),
        "float64, Fortran order": (partial(np.array, dtype=float, order="F"), ()),
        "pandas": (_frame, ()),
        "Polars": (lambda X: pl.from_pandas(_frame(X)), ()),
        "Arrow": (lambda X: pa.table(_frame(X)), ("catboost",)),
    }
    for name, (contain, peers) in numbers.items():
        case = Case(conditions, contain=contain, conversions=dict.fromkeys(peers, _to_pandas))
        yield from case.cells("Inputs", name)

    with_text = partial(Case, conditions, lambda n_rows: as_text_frame(mixed(n_rows)))
    yield from with_text().cells("Inputs", "pandas with text")
    for name, contain, convert in [
        ("Polars with text", pl.from_pandas, _to_pandas),
        ("Arrow with text", pa.table, _to_pandas),
        ("records with text", lambda X: X.to_dict("records"), pd.DataFrame),
    ]:
        case = with_text(contain=contain, conversions=dict.fromkeys(_PEERS, convert))
        yield from case.cells("Inputs", name)
    yield Cell("Inputs", "predict: one record", partial(case.predicting, slice(1)))

    takes_sparse = only({}, lgb={}, xgb={}, cat={})
    yield from Case(conditions, _one_hot, parameters=takes_sparse).cells("Inputs", "sparse, 1,600 one-hot columns")
    case = Case(conditions, _word_weights, 30_000, n_rounds=30, parameters=takes_sparse)
    yield from case.cells("Inputs", "sparse, 4,000 word weights, 30 rounds")
    yield from command_cells(conditions, "Inputs", "parquet")
