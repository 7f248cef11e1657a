"""The parameters that the boosting estimators share."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from stagewise.data.binning import MAX_BINS
from stagewise.estimators.domains import (
    COLUMN,
    FINITE,
    NONZERO,
    NOT_NEGATIVE,
    NOTHING,
    POSITIVE,
    SHARE,
    SWITCH,
    Domain,
    describe_parameters,
    instance,
    integer,
    is_estimator,
    is_regressor_like,
    names,
    parameter,
)
from stagewise.losses import Loss
from stagewise.losses.names import ALL as LOSS_NAMES

Documented = TypeVar("Documented", bound=type)


def _is_list_of_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(pair, Collection) and len(pair) == 2 for pair in value)


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingParameters:
    loss: Any = parameter(
        "auto",
        names(*LOSS_NAMES) | instance("an object from stagewise.losses", Loss),
        "What to minimise. Auto: squared_error for a regressor, log_loss for a classifier, ndcg for a ranker and "
        "cox for survival.",
    )
    init: Any = parameter(
        "auto",
        FINITE | instance("a number for each class", Collection) | Domain("an estimator", is_estimator),
        "The raw score before the first round. An estimator is fitted unless it is already, and its predictions go "
        "through the link. Auto: the best constant, given any offsets.",
    )
    n_estimators: Any = parameter(
        "auto",
        integer(1),
        "Rounds. An integer trains one model of exactly that many on all rows. Auto: the automatic recipe, which "
        'also chooses the "auto" values from learning_rate to max_features; 100 rounds without early stopping.',
    )
    n_members: Any = parameter(
        "auto", integer(1, 1000), "Models that the recipe averages. Auto: 1 to 6, fewer for long fits and large tables."
    )
    learning_rate: Any = parameter("auto", POSITIVE, "The share of each tree's step that is taken. Auto: 0.1.")
    step: Any = parameter(
        "auto",
        names("newton", "gradient", "line_search"),
        "How a leaf's value is found: from gradients and curvatures, as the mean gradient, or by minimising the loss. "
        "Auto: newton; or line_search for absolute error and quantiles, and for a loss of your own that gives no "
        "curvature, if Newton's step would overshoot.",
    )
    dropout: Any = parameter(
        "auto",
        Domain("a share from 0 to 1", lambda value: NOT_NEGATIVE.holds(value) and value <= 1),
        "DART: in half of the rounds, each earlier round's chance of being left out. Auto: 0.",
    )
    base_learner: Any = parameter(
        None,
        NOTHING | Domain("a scikit-learn regressor", is_regressor_like),
        "What each round fits to the gradients in place of a tree. The parameters of trees are then refused.",
    )
    warm_start: Any = parameter(
        False,
        SWITCH,
        "Add rounds to the fitted model, on the same rows or new ones, until it has n_estimators. "
        "Its columns, bins and classes are kept.",
    )
    early_stopping: Any = parameter(
        "auto",
        SWITCH,
        "Stop when the validation score stalls, and keep the best round. Auto: only if n_estimators is auto "
        "and there are X_val or at least 10 rows, not counting classes of one.",
    )
    n_iter_no_change: Any = parameter(
        "auto",
        integer(1) | NOTHING,
        "Rounds without a better validation score that end the fit. Auto: 20; in the recipe "
        "30, or a tenth of the rounds.",
    )
    scoring: Any = parameter(
        "auto",
        Domain(
            '"loss", a scikit-learn scorer or its name',
            lambda value: isinstance(value, str) or callable(value),
        ),
        "What early stopping follows; a scorer is higher when better. Auto: the loss.",
    )
    cv: Any = parameter(
        "auto",
        integer(2)
        | Domain("a scikit-learn splitter", lambda value: hasattr(value, "get_n_splits"))
        | Domain("a list of splits", _is_list_of_pairs)
        | NOTHING,
        "Without X_val, the recipe validates on every split, and a fit of one model on the last. A count gives "
        "shuffled folds, stratified for a classifier. Auto or None: 5 folds, of which the recipe takes fewer as "
        "the rows grow, and one of 10 from 30,000 rows.",
    )
    time_limit: Any = parameter(
        None, NOTHING | POSITIVE, "Seconds after which the fit ends, with the best model so far. Compiling counts."
    )
    growth: Any = parameter(
        "auto",
        names("leafwise", "depthwise", "symmetric"),
        "Split the leaf with the highest gain next, finish a level first, or give a whole level one split. "
        "Auto: leafwise.",
    )
    max_leaf_nodes: Any = parameter(
        "auto",
        integer(2) | NOTHING,
        "Leaves in a tree; a symmetric one keeps to whole levels. Auto: 31 for leafwise growth, else no limit.",
    )
    max_depth: Any = parameter(
        "auto",
        integer(1) | NOTHING,
        "Splits on the way to a leaf. Auto: no limit, or 6 for depthwise and symmetric growth if "
        "max_leaf_nodes is auto.",
    )
    min_samples_leaf: Any = parameter(
        "auto",
        integer(1),
        "Rows in a leaf, whatever their weights. Auto: 20; at most 16 if n_estimators is auto.",
    )
    min_child_weight: Any = parameter(
        "auto",
        NOT_NEGATIVE,
        "The least sum of hessians in a leaf. Auto: 0.001, in a unit that follows y's under a Tweedie loss.",
    )
    min_split_gain: Any = parameter(
        "auto",
        NOT_NEGATIVE,
        "A split must raise the sum of G²/(H + L2) over leaves by more than this. Auto: 0.",
    )
    max_delta_step: Any = parameter(
        "auto",
        POSITIVE | NOTHING,
        "A bound on a leaf's step, before the learning rate; splits are scored under it. Auto or None: splits "
        "are scored without one, and log-loss steps are then clipped to 20.",
    )
    l2_regularization: Any = parameter("auto", NOT_NEGATIVE, "Added to a leaf's sum of hessians. Auto: 0.")
    l1_regularization: Any = parameter(
        "auto", NOT_NEGATIVE, "Moves a leaf's sum of gradients toward 0 by this much. Auto: 0."
    )
    leaf: Any = parameter(
        "auto",
        names("constant", "linear", "vector"),
        "What a leaf holds: a value, a linear function of the numeric columns on its path, or a value for every "
        "output, so that one tree a round serves all. Auto: vector for several numeric targets, and for over 100 "
        "labels or classes, unless monotonic_cst is given; else constant.",
    )
    subsample: Any = parameter(
        "auto", SHARE, "The share of the rows used in a round, on average. Auto: 1, or 0.3 for goss and 0.5 for mvs."
    )
    sampling: Any = parameter(
        "auto",
        names("uniform", "goss", "mvs"),
        "How those rows are drawn: all alike, or with more chance for larger gradients. Auto: uniform.",
    )
    subsample_features: Any = parameter("auto", SHARE, "The share of the columns drawn for each round. Auto: 1.")
    max_features: Any = parameter(
        "auto",
        Domain(  # scikit-learn's trees read the integer 1 as one column
            f"{SHARE.words}.0 (not a count)", lambda value: SHARE.holds(value) and not isinstance(value, Integral)
        ),
        "The share of the round's columns drawn for each split. Auto: 1.0.",
    )
    max_bins: Any = parameter(
        "auto", integer(2, MAX_BINS), "Bins for a numeric column; its gaps get one more. Auto: 255."
    )
    categorical_features: Any = parameter(
        "auto",
        instance("names, positions or a mask", Collection),
        "Columns to read as categories, besides those that hold text or are declared so.",
    )
    handle_unknown: Any = parameter(
        "auto", names("ignore", "error"), "What to do with a label that training did not have. Auto: ignore."
    )
    monotonic_cst: Any = parameter(
        None,
        NOTHING | instance("a dict by column or a value for each column", Collection),
        "1 where the raw score may only rise with a column, -1 where it may only fall, else 0.",
    )
    interaction_cst: Any = parameter(
        None,
        NOTHING | instance("groups of names or positions", Collection),
        "The columns on a path through a tree all come from one group. Columns not listed form one more group.",
    )
    offset_column: Any = parameter(
        None, NOTHING | COLUMN, "A column of X that is added to each row's raw score, and never split on."
    )
    exposure_column: Any = parameter(
        None,
        NOTHING | COLUMN,
        "A column of X, above 0, that multiplies each row's prediction under a Poisson, Gamma, Tweedie or negative "
        "binomial loss. It is never split on.",
    )
    group_column: Any = parameter(
        None,
        NOTHING | COLUMN,
        "A column of X whose groups validation keeps together: a ranker's queries. It is never split on.",
    )
    time_column: Any = parameter(
        None, NOTHING | COLUMN, "A column of X by which validation holds out the latest rows. It is also learned from."
    )
    n_jobs: Any = parameter(
        None, NOTHING | NONZERO, "The most threads to use. None or -1: all usable CPUs; -2: all but one."
    )
    memory_budget: Any = parameter(
        None,
        NOTHING | integer(1),
        "The bytes of a stream's codes to keep in memory; the rest are read from a temporary file. None: 256 MiB.",
    )
    random_state: Any = parameter(
        0,
        integer(0) | NOTHING | instance("a NumPy generator", np.random.RandomState, np.random.Generator),
        "Seeds sampling and the validation split. None draws a seed, which params_ then shows.",
    )
    verbose: Any = parameter(
        "auto",
        SWITCH | integer(0) | NOTHING,
        "Show a progress bar. Auto or None: after two seconds, and only on a terminal or in a notebook.",
    )
    callbacks: Any = parameter(
        None,
        NOTHING
        | Domain("a list of functions", lambda value: isinstance(value, list | tuple) and all(map(callable, value))),
        "Each is called after every round as callback(round, history, model), and stops the fit by returning True.",
    )
    device: Any = parameter(
        "auto",
        names("cpu", "cuda"),
        "Where to train. With a number for n_estimators, an NVIDIA card gives the CPU's model. Auto: the CPU.",
    )


def documented(estimator_class: Documented) -> Documented:
    """Add the parameters and the fitted attributes to an estimator's docstring."""
    entries = [
        f"{name} : {words}; default {default}\n{textwrap.indent(textwrap.fill(meaning, 90), '    ')}"
        for name, default, words, meaning in describe_parameters(estimator_class)
    ]
    estimator_class.__doc__ = "\n".join([f"{estimator_class.__doc__}\n", "Parameters", "-" * 10, *entries, _FITTED])
    return estimator_class


_FITTED = """
Attributes
----------
schema_ : Schema
    Each column's name, kind and labels.
history_ : dict of arrays
    "training_loss" after each round that ran; with validation rows "validation_loss", and with a
    scorer "validation_score".
n_iter_ : int
    Rounds kept.
validation_score_ : float or None
    The kept model's validation loss, or its score under a scorer.
feature_importances_ : array
    Each column's share of the gain of all splits.
params_ : dict
    The parameters, with every "auto" resolved.
"""
