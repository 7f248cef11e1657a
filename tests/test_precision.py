"""Fixed-point sums fit extreme targets, weights and hessians as well as the twin's float64 sums."""

import numpy as np
import pytest
import twin
from numpy.testing import assert_allclose
from support import LOSSES, classes_of, make_plan, make_problem, numeric_table

from stagewise.boosting.training import train


def scores_of_both(task, X, y, weights=None, n_rounds=25, **trees):
    loss, problem = LOSSES[task], make_problem(X, y, weights)
    trees = {"max_leaf_nodes": 6, "step_limit": loss.step_limit} | trees
    plan = make_plan(loss, trees, n_rounds=n_rounds, max_bins=12)
    model, _ = train(problem, plan)
    return model.predictor.scores(problem.tables[0], 1).squeeze(), twin.boost(model.bins, problem, plan)[1].squeeze()


@pytest.mark.parametrize("outlier", [1e4, 1e8])
def test_one_huge_target_costs_the_other_rows_nothing(outlier):
    X, y = numeric_table(3000)
    X[:, 3], y = np.arange(3000) == 0, 1 + y / 10
    y[0] = outlier
    options = {"min_samples_leaf": 1, "learning_rate": 0.5}
    ours, exact = (
        np.mean((scores - y)[1:] ** 2) for scores in scores_of_both("regression", X, y, n_rounds=40, **options)
    )
    assert ours == pytest.approx(exact, rel=0.02)
    assert ours < 0.2 * y[1:].var()


@pytest.mark.parametrize("outlier", [1e4, 1e8])
def test_one_huge_target_that_no_split_can_single_out(outlier):
    X, y = numeric_table(3000)
    y = np.append(outlier, 1 + y[1:] / 10)
    assert_allclose(*scores_of_both("regression", X, y, n_rounds=10, min_samples_leaf=20), rtol=1e-5)


@pytest.mark.parametrize(("task", "n_classes"), [("binary", 2), ("multiclass", 3)])
def test_classes_that_are_almost_separated(task, n_classes):
    X = numeric_table(600)[0].round()
    y = classes_of(X[:, 0] + X[:, 1] / 2, n_classes)
    y[:3] = (y[:3] + 1) % n_classes
    both = scores_of_both(task, X, y, learning_rate=0.7, min_child_weight=1e-6)
    ours, exact = (LOSSES[task].value(y, scores) for scores in both)
    assert np.quantile(ours, 0.2) < 1e-4
    assert ours.mean() == pytest.approx(exact.mean(), rel=0.01)


def test_a_leaf_of_tiny_hessians_beside_large_ones():
    X, y = np.repeat([0.0, 1.0], [4000, 20])[:, None], np.append(np.arange(4000) % 2, np.ones(20))
    ours, exact = scores_of_both("binary", X, y, n_rounds=14, learning_rate=1.0)
    assert exact[-1] > 14  # so each of those hessians is below 1e-6
    assert_allclose(ours, exact, atol=1e-3)


def test_weights_over_twenty_orders_of_magnitude():
    X, y = numeric_table(2000)
    weights = 10 ** np.random.default_rng(0).uniform(-8, 12, 2000)
    both = scores_of_both("regression", X, y, weights / weights.mean(), min_child_weight=1e-3)
    assert_allclose(*(np.average((scores - y) ** 2, weights=weights) for scores in both), rtol=0.01)
