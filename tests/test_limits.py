"""Refusing what is too large, and quantities given as classes."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from stagewise import GBMClassifier, GBMRegressor
from stagewise.data import limits


def zeros(*shape):
    """Takes no memory, so only a refusal that comes before any work can pass."""
    return np.broadcast_to(np.float32(0), shape)


def test_too_many_rows():
    with pytest.raises(ValueError, match="X has 2,000,000,001 rows, and the limit is 2,000,000,000"):
        GBMRegressor().fit(zeros(limits.MAX_ROWS + 1, 100), zeros(limits.MAX_ROWS + 1))


def test_validation_rows_count_too():
    X, y = zeros(limits.MAX_ROWS, 100), zeros(limits.MAX_ROWS)
    with pytest.raises(ValueError, match="X with X_val has 2,000,000,001 rows"):
        GBMClassifier().fit(X, y, X_val=X[:1], y_val=y[:1])


def test_too_many_columns():
    with pytest.raises(ValueError, match="X has 4,194,305 columns, and the limit is 4,194,304"):
        GBMRegressor().fit(zeros(100_000, limits.MAX_COLUMNS + 1), zeros(100_000))


def test_labels_up_to_the_limit_and_no_more(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LABELS", 3)
    records = [{"town": name} for name in "abcd"]
    assert GBMRegressor(n_estimators=1).fit(records[:3], range(3)).schema_["town"].labels == ("a", "b", "c")
    with pytest.raises(ValueError, match="Column 'town' has 4 labels, and the limit is 3"):
        GBMRegressor(n_estimators=1).fit(records, range(4))


def test_too_many_classes():
    y = np.arange(limits.MAX_CLASSES + 1).repeat(3)
    with pytest.raises(ValueError, match=r"y has 10,001 classes, and the limit is 10,000\..*GBMRegressor"):
        GBMClassifier().fit(zeros(len(y), 2), y)


PRICES = np.random.default_rng(0).integers(100_000, 101_000, 500)


@pytest.mark.parametrize(
    "y",
    [PRICES, PRICES * 1.0, PRICES.astype(object), PRICES % 3 / 2, [Decimal(int(each) % 3) / 2 for each in PRICES]],
    ids=["integers", "whole floats", "objects", "fractions", "decimals"],
)
def test_a_continuous_target_is_refused_by_name(y):
    with pytest.raises(ValueError, match=r"continuous.*GBMRegressor"):
        GBMClassifier().fit(zeros(500, 2), y)


@pytest.mark.parametrize("y", [np.arange(40).repeat(2), np.arange(10), np.arange(40).astype(str)])
def test_many_small_classes_are_still_classes(y):
    assert len(GBMClassifier(n_estimators=1).fit(zeros(len(y), 2), y).classes_) == len(set(y))


def test_the_docs_state_every_limit():
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text()
    assert [name for name, limit in vars(limits).items() if name.isupper() and f"| {limit:,} |" not in page] == []
