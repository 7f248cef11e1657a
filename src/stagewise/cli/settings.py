"""From options to an estimator. What may be set comes from the estimators' own definitions."""

import ast
import difflib
import inspect
import json
from contextlib import suppress
from typing import Any

import stagewise
from stagewise.cli import display
from stagewise.cli.models import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL
from stagewise.cli.options import Recipe
from stagewise.cli.problems import UsageProblem, listed, refusals_as

_PREFIXES = {"gbm": "GBM", "forest": "Forest", "adaboost": "AdaBoost", "deepboost": "DeepBoost"}
_SUFFIXES = {REGRESSION: "Regressor", CLASSIFICATION: "Classifier", RANKING: "Ranker", SURVIVAL: "Survival"}
_PARAMETERS = {
    "loss": "loss",
    "rounds": "n_estimators",
    "time_limit": "time_limit",
    "seed": "random_state",
    "offset": "offset_column",
    "exposure": "exposure_column",
    "group": "group_column",
    "time": "time_column",
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def gather(recipe: Recipe, threads: int | None) -> dict[str, Any]:
    """The parameters that the user gave, with the values of --set and --loss still as text."""
    given = {parameter: getattr(recipe, name) for name, parameter in _PARAMETERS.items()} | {"n_jobs": threads}
    given = {name: value for name, value in given.items() if value is not None}
    for setting in recipe.set or ():
        name, has_value, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not (name and has_value):
            raise UsageProblem(f"--set takes NAME=VALUE, such as learning_rate=0.05, not {setting!r}.")
        if name in given:
            raise UsageProblem(f"{name} is given twice.")
        given[name] = text.strip()
    return given


def implied_task(recipe: Recipe, given: dict[str, Any]) -> tuple[str, str] | None:
    """The task and the reason, if the options leave the target no say."""
    if recipe.event is not None and recipe.task not in (None, SURVIVAL):
        raise UsageProblem(f"--event is for survival, not {recipe.task}.")
    if recipe.task:
        return recipe.task, "as --task says"
    if recipe.event is not None:
        return SURVIVAL, "since there is an --event"
    loss = str(given.get("loss", "auto")).partition("(")[0].lower().replace("_", "")
    if recipe.method == "gbm" and loss not in ("auto", "logloss"):  # log loss also fits shares
        from stagewise.losses import names

        for task in _SUFFIXES:
            if loss in (name.replace("_", "") for name in getattr(names, task.upper())):
                return task, "which is what the loss is for"
    return (REGRESSION, "since there is an exposure") if "exposure_column" in given else None


def needs_memory(recipe: Recipe, given: dict[str, Any]) -> str:
    """The option that rules out a stream and a cluster, if one does."""
    if recipe.method != "gbm":
        return f"--method {recipe.method}"
    barred = {"leaf": "linear", "device": "cuda"}
    return next((f"{name}={value}" for name, value in barred.items() if _parse(name, given.get(name)) == value), "")


def _classes(method: str) -> dict[str, Any]:
    names = {task: _PREFIXES[method] + suffix for task, suffix in _SUFFIXES.items()}
    return {task: getattr(stagewise, name) for task, name in names.items() if hasattr(stagewise, name)}


def build(method: str, task: str, given: dict[str, Any]) -> Any:
    from stagewise.estimators.domains import check_parameters

    if (kind := _classes(method).get(task)) is None:
        raise UsageProblem(f"--method {method} does not do {task}.")
    if task == RANKING and "group_column" not in given:
        raise UsageProblem("Ranking needs --group: the column that says which query a row belongs to.")
    known = inspect.signature(kind).parameters
    for name in given.keys() - known.keys():
        near = difflib.get_close_matches(name, known, 2, 0.7)
        hint = f"Did you mean {' or '.join(near)}? " * bool(near)
        raise UsageProblem(f"{kind.__name__} has no parameter {name}. {hint}`stagewise parameters` lists them.")
    with refusals_as(UsageProblem):
        estimator = kind(**{name: _parse(name, value) for name, value in given.items()})
        check_parameters(estimator)
    return estimator


def _parse(name: str, text: Any) -> Any:
    """JSON, a Python literal, a loss or a splitter with literal settings, or else the text itself. No code is run."""
    if not isinstance(text, str) or name.endswith("_column"):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return text
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and name in ("loss", "cv")):
        return text
    makers, wanted = _makers(name), call.func.id
    if (maker := {key.lower(): each for key, each in makers.items()}.get(wanted.lower().replace("_", ""))) is None:
        raise UsageProblem(f"{name}={text} is not known. Those with settings are {listed(makers, 30)}.")
    try:
        arguments = [ast.literal_eval(each) for each in call.args]
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except ValueError:
        raise UsageProblem(f"{name}={text}: the settings must be plain numbers, lists or quoted text.") from None
    return maker(*arguments, **keywords)


def _makers(name: str) -> dict[str, Any]:
    if name == "cv":
        from sklearn import model_selection

        return {key: each for key, each in vars(model_selection).items() if key.endswith(("Fold", "Split"))}
    losses = stagewise.losses
    return {key: each for key, each in vars(losses).items() if each is not losses.Loss and hasattr(each, "terms")}


def show_parameters(method: str, as_json: bool) -> None:
    from stagewise.estimators.domains import describe_parameters

    keys = ("name", "default", "takes", "meaning")
    described = {row[0]: row for kind in _classes(method).values() for row in describe_parameters(kind)}
    if as_json:
        display.print_json([dict(zip(keys, row, strict=True)) for row in described.values()])
        return
    for name, default, takes, meaning in described.values():
        display.print_entry(f"{name}={default}", f"{meaning} Takes: {takes}.")
