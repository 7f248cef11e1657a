"""Opening a model file; and writing a model, its report or its export."""

import os
from typing import Any

import stagewise
from stagewise.cli import display
from stagewise.cli.problems import DataProblem, ModelProblem, UsageProblem, refusals_as, say
from stagewise.cli.reading.files import describe_absence
from stagewise.cli.writing import check_outputs, failing_to_write

REGRESSION, CLASSIFICATION, RANKING, SURVIVAL = "regression", "classification", "ranking", "survival"
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".gz")
_EXPORTS = {".onnx": "ONNX", ".txt": "LightGBM"}


def load(path: str, threads: int | None = None) -> Any:
    try:
        model = stagewise.load(path)
    except FileNotFoundError:
        raise ModelProblem(describe_absence(path)) from None
    except OSError as error:
        raise ModelProblem(f"{path} cannot be read: {error.strerror or error}.") from None
    except stagewise.ModelFileError as error:
        hint = " The model comes before the data." * path.lower().endswith(_TABLES)
        raise ModelProblem(f"{path}: {error}{hint}") from None
    model.n_jobs = threads  # not those of the machine that fitted it
    return model


def task_of(model: Any) -> str:
    usual = CLASSIFICATION if hasattr(model, "predict_proba") else REGRESSION
    return {"GBMRanker": RANKING, "GBMSurvival": SURVIVAL}.get(type(model).__name__, usual)


def has_one_prediction(task: str, loss: Any) -> bool:
    """Whether it is one class or one number, which can be set beside the target."""
    return loss.n_targets == 1 if task == CLASSIFICATION else task == REGRESSION and loss.n_outputs == 1


def leading_output(model: Any) -> int:
    """Of a regressor with several: the quantile nearest the median, or else the first."""
    from stagewise.explain.outcome import middle_quantile
    from stagewise.losses import Quantile

    return middle_quantile(loss) if isinstance(loss := model._fitted().loss, Quantile) else 0


def check_report(path: str | None) -> None:
    if path is not None and not path.lower().endswith((".html", ".htm")):
        raise UsageProblem(f"--report writes an HTML page, so its name must end in .html, unlike {path!r}.")


def write_report(model: Any, rows: Any, target: str, path: str, remark: str = "") -> None:
    say("Writing the report.")
    with failing_to_write(path), refusals_as(DataProblem, "The report cannot be made"):
        model.report(rows.X, rows.y, path, sample_weight=rows.weights, title=f"Report on a model of {target}{remark}")


def export(path: str, output: str, as_json: bool) -> None:
    if (name := _EXPORTS.get(os.path.splitext(output)[1].lower())) is None:
        raise UsageProblem(f"The suffix chooses the format, and {output!r} ends in neither .onnx nor .txt (LightGBM).")
    check_outputs([output], [path])
    model = load(path)
    with failing_to_write(output), refusals_as(ModelProblem, path):
        model.export(output)
    if as_json:
        display.print_json({"output": output, "format": name, "bytes": os.path.getsize(output)})
    else:
        display.print_line(f"Wrote {output} ({name}).")
