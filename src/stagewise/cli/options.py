"""Options that several commands share, and a way to declare a group of them once, as a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from stagewise.cli.reading.choices import declared

_DATA = (
    "CSV, TSV, Parquet, JSON Lines or xlsx, perhaps gzipped; several files, a pattern, or a folder of Parquet files; "
    "- for standard input."
)
DataFiles = Annotated[list[str], typer.Argument(metavar="DATA", help=_DATA, show_default=False)]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file that fit wrote.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Threads = Annotated[int | None, typer.Option(metavar="N", min=1, help="The most threads to use. By default, all CPUs.")]
Keep = Annotated[list[str] | None, typer.Option(metavar="COL", help="Copy this column, such as an id. Repeatable.")]
Task = Literal["regression", "classification", "ranking", "survival"]
Method = Literal["gbm", "forest", "adaboost", "deepboost"]
Report = Annotated[str | None, typer.Option(metavar="PAGE", help="Also write a report, as one HTML page.")]
Format = Literal["csv", "tsv", "jsonl", "parquet"]


@dataclass
class Recipe:
    """What `fit` is asked to learn, and how."""

    task: Task | None = declared(None, "By default, the target's values decide.")
    ignore: list[str] | None = declared(None, "Leave out this column, such as an id. Repeatable.", "COL")
    categorical: list[str] | None = declared(None, "Read this column as labels. Repeatable.", "COL")
    weight: str | None = declared(None, "The column of each row's weight.", "COL")
    event: str | None = declared(None, "For survival: true where the target's time ended in the event.", "COL")
    offset: str | None = declared(None, "A column that is added to each row's raw score.", "COL", "--offset-column")
    exposure: str | None = declared(None, "A column that multiplies each prediction.", "COL", "--exposure-column")
    group: str | None = declared(
        None, "A column whose groups are held out whole, such as queries.", "COL", "--group-column"
    )
    time: str | None = declared(None, "A column by which the latest rows are held out.", "COL", "--time-column")
    method: Method = declared("gbm", "The kind of model.")
    loss: str | None = declared(None, "What to minimise, such as poisson or 'Quantile([0.1, 0.9])'.", "LOSS")
    rounds: int | None = declared(None, "One model of so many rounds, and no automatic recipe.", "N", "--n-estimators")
    time_limit: float | None = declared(None, "End the fit after this long, with the best model so far.", "SECONDS")
    seed: int | None = declared(None, "For the random choices. The default is 0.", "N")
    set: list[str] | None = declared(None, "Any of `stagewise parameters`. Repeatable.", "NAME=VALUE", "--param", "-p")
    test: str | None = declared(None, "Score on the rows of this file, which are not learned from.", "DATA")
    holdout: bool = declared(False, "Score on a fifth of the rows, which the saved model does not learn from.")


@dataclass
class Scale:
    """For large fits. None of these changes the model."""

    memory_budget: str | None = declared(
        None,
        "Stream Parquet files, with this much of their codes in memory, such as 500MB. Large ones always are.",
        "SIZE",
    )
    scheduler: str | None = declared(
        None, "Train on this Dask cluster, whose workers read the Parquet files.", "ADDRESS"
    )
    checkpoint: str | None = declared(
        None, "Keep progress here, so that the same command resumes a killed fit.", "FILE"
    )


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees an option for each field of a dataclass parameter, and the command gets the dataclass."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    parameters: list[inspect.Parameter] = []
    for each in own:
        parameters += map(_as_parameter, fields(groups[each.name])) if each.name in groups else [each]

    @wraps(command)
    def gathered(**given: Any) -> None:
        made = {
            name: group(**{each.name: given.pop(each.name) for each in fields(group)}) for name, group in groups.items()
        }
        try:
            command(**given, **made)
        except BrokenPipeError:  # as after `| head`; a shell reports this code for the signal
            raise typer.Exit(141) from None

    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathered


def _as_parameter(each: Any) -> inspect.Parameter:
    names = ("--" + each.name.replace("_", "-"), *each.metadata["names"])
    option = typer.Option(*names, help=each.metadata["help"], metavar=each.metadata["metavar"])
    return inspect.Parameter(
        each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=Annotated[each.type, option]
    )
