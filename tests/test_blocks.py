"""Streams whose codes outgrow the budget, so that their rows lie in several blocks."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stagewise import GBMClassifier, GBMRegressor
from stagewise.boosting import spread
from stagewise.boosting.recipe import crosses, features
from stagewise.losses.radix import shared_quantiles
from stagewise.losses.search import Runs
from stagewise.losses.selection import run_quantiles
from tests.spread_cases import CASES, assert_same_fit, fit_case, make_frame

FRAME, TARGETS = make_frame()
BUDGET = 30_000


def as_dataset(frame):
    return ds.dataset(pa.Table.from_pandas(frame, preserve_index=False))


@pytest.fixture
def block_counts(monkeypatch):
    counts, start = [], spread.SpreadHolder.__init__
    monkeypatch.setattr(
        spread.SpreadHolder,
        "__init__",
        lambda self, blocks, *rest: counts.append(len(blocks)) or start(self, blocks, *rest),
    )
    return counts


@pytest.mark.parametrize("name", CASES)
def test_blocks_give_the_model_of_a_fit_in_memory(name, block_counts):
    assert_same_fit(fit_case(name, FRAME, TARGETS), fit_case(name, FRAME, TARGETS, as_dataset, memory_budget=BUDGET))
    assert min(block_counts) > 3


def test_threads_share_out_each_block(team_sizes):
    streamed = fit_case("classes", FRAME, TARGETS, as_dataset, memory_budget=BUDGET, n_jobs=3)
    assert team_sizes == [3]
    assert_same_fit(fit_case("classes", FRAME, TARGETS, n_jobs=1), streamed)


@pytest.mark.parametrize(("kind", "target"), [(GBMRegressor, "number"), (GBMClassifier, "binary")])
@pytest.mark.parametrize("has_validation", [False, True])
def test_the_recipe_in_blocks(kind, target, has_validation, monkeypatch, block_counts):
    monkeypatch.setattr(features, "MOST_SAMPLED_ROWS", 1100)
    monkeypatch.setattr(crosses, "_PROBE_ROWS", 600)
    monkeypatch.setattr(crosses, "_SCREEN_ROWS", 400)
    (X_val, others), options = make_frame(300, seed=1), {"learning_rate": 0.6, "n_iter_no_change": 3}
    checked = {"X_val": X_val, "y_val": others[target]} if has_validation else {}
    expected = kind(**options).fit(FRAME, TARGETS[target], **checked)
    streamed = kind(**options, memory_budget=60_000).fit(as_dataset(FRAME), TARGETS[target], **checked)
    assert_same_fit(expected, streamed)
    assert len(block_counts) > 3
    assert len({type(each) for each in streamed._model.derived}) == 3


def test_rounds_are_added_to_a_model_with_offsets():
    streamed = fit_case("poisson", FRAME, TARGETS, n_estimators=2, warm_start=True)
    streamed.set_params(n_estimators=4, memory_budget=BUDGET).fit(as_dataset(FRAME), TARGETS["events"])
    assert_same_fit(fit_case("poisson", FRAME, TARGETS), streamed)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0.0, 0.7]), st.sampled_from([0.1, 0.25, 0.5, 0.99]))
def test_quantiles_from_counts_equal_those_by_selection(seed, is_weighted, l1, level):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 13, size=6)
    pool = np.array([0.0, -0.0, 1.0, np.nextafter(1.0, 2.0), -1e-300, 1e100, *rng.normal(size=4)])
    values = rng.choice(pool, lengths.sum())
    weights = rng.choice([0.1, 0.2, 0.3, 1e-20], len(values)) if is_weighted else None
    found = shared_quantiles(Runs(values, values, weights, lengths), values, level, l1, 0.5)
    assert found.tobytes() == run_quantiles(values, weights, lengths, level, l1, 0.5).tobytes()
