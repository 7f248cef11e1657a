"""The commands and their options. Each imports its work only when it runs."""

from typing import Annotated

import typer

from stagewise import __version__
from stagewise.cli.options import (
    AsJson,
    DataFiles,
    Format,
    Keep,
    Method,
    ModelFile,
    Recipe,
    Report,
    Scale,
    Threads,
    with_groups,
)
from stagewise.cli.reading.choices import Choices

_EPILOG = """\b
Examples:
  stagewise fit churn.csv --target left -o churn.sgw --report churn.html
  stagewise predict churn.sgw new.csv --keep id -o scores.csv

\b
Exit codes:
  0 done                 3 a fault in the data
  1 an unexpected fault  4 a fault in the model file
  2 a wrong option       5 the output cannot be written
"""

# Rich would take a third of the time that --help may, so the help is plain.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"stagewise {__version__}")
        raise typer.Exit


@app.callback(epilog=_EPILOG)
def stagewise(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """From a spreadsheet to predictions, by gradient boosting."""


@app.command()
@with_groups
def fit(
    *,
    data: DataFiles,
    target: Annotated[str, typer.Option("--target", "-t", metavar="COL", help="The column to predict.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    report: Report = None,
    as_json: AsJson = False,
    recipe: Recipe,
    scale: Scale,
    threads: Threads = None,
    choices: Choices,
) -> None:
    """Learn to predict a column, and save the model.

    Shows scores on held-out rows beside a baseline, the top columns, and how each column was read.
    Parquet files that are too large for memory are streamed.
    """
    from stagewise.cli import fitting

    fitting.fit(data, target, output, report, recipe, scale, choices, threads, as_json)


@app.command()
@with_groups
def predict(
    *,
    model: ModelFile,
    data: DataFiles,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")] = "-",
    keep: Keep = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every column.")] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Add bounds that hold this share of outcomes, such as 0.9.")
    ] = None,
    reasons: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Add the N columns that moved each prediction most.")
    ] = None,
    at: Annotated[
        list[float] | None,
        typer.Option(metavar="TIME", min=0, help="For survival: add the chance of no event by then. Repeatable."),
    ] = None,
    format: Annotated[Format | None, typer.Option(help="By default, the suffix of FILE decides, or else CSV.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
    threads: Threads = None,
    choices: Choices,
) -> None:
    """Write a prediction for each row, in order.

    A classifier also gives each class's probability. Messages go to standard error.
    """
    from stagewise.cli import predicting, writing

    destination = writing.Destination.of(output, format, as_json)
    predicting.predict(
        model, data, destination, predicting.Extras(keep, keep_all, interval, reasons, at or ()), choices, threads
    )


@app.command()
@with_groups
def evaluate(
    *,
    model: ModelFile,
    data: DataFiles,
    target: Annotated[
        str | None, typer.Option("--target", "-t", metavar="COL", help="By default, that of fit.")
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="By default, that of fit, if DATA has it.")] = None,
    event: Annotated[str | None, typer.Option(metavar="COL", help="For survival. By default, that of fit.")] = None,
    report: Report = None,
    as_json: AsJson = False,
    threads: Threads = None,
    choices: Choices,
) -> None:
    """Score a model on rows whose outcome is known."""
    from stagewise.cli import evaluating

    evaluating.evaluate(model, data, target, weight, event, report, choices, threads, as_json)


@app.command()
@with_groups
def explain(
    *,
    model: ModelFile,
    data: Annotated[list[str] | None, typer.Argument(metavar="DATA", help="Rows to explain.")] = None,
    row: Annotated[int | None, typer.Option(metavar="N", min=1, help="Explain this row alone; the first is 1.")] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write every row's SHAP values. - prints them.")
    ] = None,
    keep: Keep = None,
    as_json: AsJson = False,
    threads: Threads = None,
    choices: Choices,
) -> None:
    """Show what drives a model, or one prediction.

    Without DATA, columns are ranked by their share of the gain; with it, by their mean absolute SHAP value.
    """
    from stagewise.cli import explaining

    explaining.explain(model, data or [], row, output, keep, choices, threads, as_json)


@app.command()
@with_groups
def inspect(
    *,
    files: Annotated[list[str], typer.Argument(metavar="MODEL|DATA", show_default=False)],
    as_json: AsJson = False,
    choices: Choices,
) -> None:
    """Describe a model, or show how a table would be read."""
    from stagewise.cli import inspecting

    inspecting.inspect(files, choices, as_json)


@app.command()
@with_groups
def export(
    *,
    model: ModelFile,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help=".onnx, or .txt for LightGBM.")],
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX or as LightGBM's text."""
    from stagewise.cli import models

    models.export(model, output, as_json)


@app.command()
@with_groups
def parameters(
    *,
    method: Annotated[Method, typer.Option(help="The kind of model.")] = "gbm",
    as_json: AsJson = False,
) -> None:
    """List the parameters that `fit --set` takes."""
    from stagewise.cli import settings

    settings.show_parameters(method, as_json)
