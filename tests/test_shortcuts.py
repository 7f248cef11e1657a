"""Quick paths of a fit, each beside the slow one that it stands in for."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor
from stagewise.data import codes
from stagewise.data.binning import number_bins
from stagewise.data.coding import code_numbers
from stagewise.data.column import learn_column, learn_plain_labels
from stagewise.data.raw import Coded
from stagewise.data.readers import make_reader
from stagewise.estimators.targets import Labelled, as_class_numbers, find_classes
from stagewise.losses import Huber, LogLoss, NegativeBinomial
from stagewise.losses.search import Runs, find_minima, slopes_of_shifts, sums_of
from stagewise.runtime.team import Team


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss", [LogLoss(), Huber(0.5), NegativeBinomial()], ids=repr)
def test_a_compiled_search_on_two_threads_has_the_bits_of_one_in_numpy(loss, is_weighted):
    random, lengths = np.random.default_rng(0), np.array([3, 9000, 1, 500, 20_000])
    n_rows, output = lengths.sum(), loss.n_outputs - 1
    y = np.minimum(random.geometric(0.6, n_rows) - 1.0, 1 if isinstance(loss, LogLoss) else 50)
    raw = random.normal(size=(n_rows, 2) if output else n_rows)
    runs = Runs(y, raw, random_weights(n_rows) if is_weighted else None, lengths)
    expected = find_minima(sums_of(slopes_of_shifts(loss.terms, output), runs), runs, 3.0, 0.01, 0.5)
    with Team(2) as team:
        assert_array_equal(loss.best_shifts(runs._replace(team=team), output, 3.0, 0.01, 0.5), expected)
    assert np.count_nonzero(expected) >= 3


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": "huber", "step": "line_search", "subsample": 0.6},
        {"loss": "huber", "step": "line_search", "sampling": "mvs"},
        {"loss": "poisson"},
    ],
    ids=str,
)
def test_passes_that_share_out_rows_give_the_model_of_one_thread(parameters):
    X, y = numeric_table(40_000)
    one, two = (
        GBMRegressor(n_estimators=2, n_jobs=n_jobs, **parameters).fit(X, np.abs(y), random_weights(len(y)))
        for n_jobs in (1, 2)
    )
    assert_array_equal(one.predict(X[:200]), two.predict(X[:200]))


def test_grids_code_a_training_table_as_the_search_does(monkeypatch):
    X, y = numeric_table(40_000)
    X[:, 0], X[::7, 1] = X[:, 0] > 0, np.nan
    X[1:40:3, 0] = np.arange(13) + 2  # the sample of rows misses some of these
    by_grids = GBMClassifier(n_estimators=3, min_samples_leaf=1).fit(X, y > 0)
    monkeypatch.setattr(codes, "_FEWEST_ROWS_FOR_GRIDS", len(X) + 1)
    by_search = GBMClassifier(n_estimators=3, min_samples_leaf=1).fit(X, y > 0)
    assert_array_equal(by_grids.history_["training_loss"], by_search.history_["training_loss"])
    assert len(by_grids._model.bins[0].table) == 14


def test_few_numbers_get_the_codes_that_they_would_among_many():
    values = np.append([np.nan, np.inf, -np.inf, -0.0], np.random.default_rng(0).normal(size=5000).round(2))
    bins = number_bins(np.sort(values), 255)[0]
    values[4:200] = bins.table[:196]
    assert_array_equal(code_numbers(bins, values[:300]), code_numbers(bins, values)[:300])


def test_integer_labels_are_learned_as_any_others():
    raw = Coded(np.array([4, 0, -1, 2, 1, 5, 6]), [7, None, -3, 99, 2**70, 7, 0], is_declared_category=True)
    column, levels = learn_plain_labels("c", raw, False)
    assert column == learn_column("c", raw, False)
    assert column.labels == (-3, 0, 7, 2**70)
    assert_array_equal(levels, make_reader(column, False).read(raw))
    assert learn_plain_labels("c", Coded(raw.codes, raw.entries), False) is None  # numbers, unless declared


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, str])
def test_a_class_that_a_glance_misses_is_found(dtype):
    y = (np.arange(5000) % 2 * 4).astype(dtype)
    y[1] = 3
    labelled = Labelled("y", y, None, None)
    expected, numbers = np.unique(y, return_inverse=True)
    assert_array_equal(classes := find_classes(labelled), expected, strict=True)
    assert_array_equal(as_class_numbers(labelled, classes), numbers)
    with pytest.raises(ValueError, match=r"labels that are not in y.*row 1\b"):
        as_class_numbers(labelled, classes[::2])
