"""The commands: what they print and write, and how they fail."""

import datetime as dt
import gzip
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import QUICK, as_csv, command, houses, write
from sklearn.metrics import log_loss, roc_auc_score

import stagewise

ROOT = Path(__file__).parent.parent
ROWS = [{"id": f"H{n:03}"} | row for n, row in enumerate(houses(120))]
NEW = [{"id": f"{n:03}"} | row for n, row in enumerate(houses(40, seed=1))]


def with_classes(rows, *labels):
    return [row | {"price": labels[min(int(row["price"] / 600_000 * len(labels)), len(labels) - 1)]} for row in rows]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "train.csv", as_csv(ROWS))
    write(tmp_path / "new.csv", as_csv(NEW))
    return tmp_path


def fit(*options, rows=None, quick=QUICK):
    if rows:
        write(Path("train.csv"), as_csv(rows))
    return command("fit", "train.csv", "--target", "price", "--ignore", "id", "-o", "m.sgw", *quick, *options)


def predict(*options):
    return command("predict", "m.sgw", "new.csv", *options)


def by_name(scores):
    return {each["name"]: each for each in scores}


def process(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | options.pop("env", {})
    return subprocess.run([sys.executable, *arguments], capture_output=True, env=environment, timeout=110, **options)


def test_help_loads_nothing_heavy():
    imported = process("-X", "importtime", "-m", "stagewise", "--help", text=True)
    assert imported.returncode == 0
    assert "Exit codes" in imported.stdout
    assert not re.findall(r"\| +(numpy|numba|sklearn|duckdb|pyarrow)$", imported.stderr, re.MULTILINE)
    assert command("--version").out == f"stagewise {stagewise.__version__}\n"
    for name in ("fit", "predict", "evaluate", "explain", "inspect", "export", "parameters"):
        assert "--json" in command(name, "--help").out


def test_every_public_name_is_found_on_first_use():
    assert all(getattr(stagewise, name) for name in stagewise.__all__)
    assert {*stagewise.__all__, "plot"} <= set(dir(stagewise))
    assert not hasattr(stagewise, "GBMNothing")


def test_a_process_pipes_utf8_to_any_terminal_and_leaves_no_files(folder):
    fit()
    ascii_only = {"PYTHONIOENCODING": "ascii", "TMPDIR": str(folder)}
    piped = process(
        "-m", "stagewise", "predict", "m.sgw", "-", "--keep", "town", input=as_csv(NEW).encode(), env=ascii_only
    )
    assert (piped.returncode, piped.stderr, piped.stdout.decode()) == (0, b"", predict("--keep", "town").out)
    assert sorted(os.listdir()) == ["m.sgw", "new.csv", "train.csv"]


def test_the_demo_ends_with_a_model_predictions_and_a_report():
    runpy.run_path(str(ROOT / "examples" / "demo.py"))["write_samples"](Path("demo"))
    fitting, predicting = map(shlex.split, re.findall(r"\$\(BIN\)/stagewise (.*)", (ROOT / "Makefile").read_text()))
    summary = command(*fitting, "--json", "--rounds", "30").json
    assert by_name(summary["held_out"]["scores"])["ROC AUC"]["value"] > 0.75
    assert command(*predicting).code == 0
    assert len(pd.read_csv("demo/predictions.csv")) == 200
    assert "monthly fee" in Path("demo/churn.html").read_text(encoding="utf-8")


def test_fit_says_what_it_did():
    outcome = fit(rows=[*ROWS, ROWS[0] | {"price": None}, ROWS[1] | {"price": "n/a"}])
    assert "regression" in outcome.err
    assert "left out 2 rows" in outcome.err
    for words in ("120 rows (2 left out)", "Held-out", "baseline", "Top columns", "3 labels: '00501'", "Saved m.sgw"):
        assert words in outcome.out


def test_the_automatic_fit_shows_the_librarys_own_estimate():
    summary = fit("--json", "-p", "n_members=1", quick=()).json
    error = by_name(summary["held_out"]["scores"])["Root mean squared error"]
    model = stagewise.load("m.sgw")
    assert error["value"] ** 2 == pytest.approx(model.validation_score_)
    assert error["baseline"] == pytest.approx(np.std([row["price"] for row in ROWS]))
    bounds = predict("--interval", "0.8")
    assert np.array_equal(np.c_[bounds.column("lower"), bounds.column("upper")], model.predict_interval(NEW, 0.8))


@pytest.mark.parametrize(
    "options", [[], ["--holdout"], ["--method", "forest"], ["--time", "built"], ["--group", "town"]]
)
def test_held_out_scores_are_not_training_scores(options):
    noise = np.random.default_rng(0).normal(size=len(ROWS))
    rows = [row | {"price": each} for row, each in zip(ROWS, noise, strict=True)]
    summary = fit("--json", *options, rows=rows, quick=["--rounds", "30", "-p", "min_samples_leaf=1"]).json
    assert by_name(summary["held_out"]["scores"])["R²"]["value"] < 0.1
    on_training = command("evaluate", "m.sgw", "train.csv", "--json")
    assert by_name(on_training.json["scores"])["R²"]["value"] > 0.4
    assert "Warning" in on_training.err


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (("low", "mid", "high"), [], ["high", "low", "mid"]),
        (("No", "no", "no", "Yes", "Yes", "Yes"), [], ["Yes", "no"]),
        (("FALSE", "TRUE"), [], ["false", "true"]),
        ((3, 10, 20), [], [3, 10, 20]),
        (("01", "02"), [], ["01", "02"]),
        ((0.5, 1.5), ["--task", "classification"], ["0.5", "1.5"]),
        ((0.5, 1.5), [], None),
        ((0, 1), ["--task", "regression"], None),
        ((0, 1), ["--loss", "squared_error"], None),
    ],
)
def test_the_target_tells_the_task(labels, options, classes):
    summary = fit("--json", *options, rows=with_classes(ROWS, *labels)).json
    assert (summary["task"], summary["classes"]) == ("classification" if classes else "regression", classes)
    assert command("evaluate", "m.sgw", "train.csv", "--json").json["rows"] == len(ROWS)
    if classes:
        model, outcome = stagewise.load("m.sgw"), predict()
        assert outcome.column(kind=str) == list(map(str, model.predict(NEW)))
        assert outcome.column(f"probability_{classes[1]}") == model.predict_proba(NEW)[:, 1].tolist()


def test_options_reach_the_estimator():
    rows = [row | {"w": n % 3} for n, row in enumerate(ROWS)]
    settings = ["-p", "monotonic_cst={'area': 1}", "-p", "learning-rate=0.5", "-p", "growth=depthwise", "--seed", "4"]
    assert (
        fit(
            "--weight",
            "W",
            "--offset",
            "Balance",
            "--ignore",
            "zip,town",
            "--loss",
            "SquaredError()",
            *settings,
            rows=rows,
        ).code
        == 0
    )
    reference = stagewise.GBMRegressor(
        n_estimators=8,
        min_samples_leaf=3,
        monotonic_cst={"area": 1},
        learning_rate=0.5,
        growth="depthwise",
        offset_column="balance",
    )
    X = [{name: row[name] for name in ("country", "area", "balance", "rate", "built", "member")} for row in rows]
    reference.fit(X, [row["price"] for row in rows], [row["w"] for row in rows])
    assert predict().column() == reference.predict(NEW).tolist()
    write(Path("new.csv"), as_csv([NEW[0], NEW[1] | {"balance": None}]))
    predict().failed(3, "new.csv, line 3", "'balance'")


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--target", "prise"], 2, "Did you mean 'price'?"),
        (["--ignore", "twon"], 2, "'town'"),
        (["--ignore", "price"], 2, "is the target"),
        (["-p", "lerning_rate=1"], 2, "learning_rate"),
        (["-p", "learning_rate=fast"], 2, "a number above 0"),
        (["-p", "n_estimators=3"], 2, "twice"),
        (["--loss", "print(1)"], 2, "not known"),
        (["--method", "deepboost"], 2, "regression"),
        (["--weight", "balance"], 3, "train.csv, line"),
        (["--target", "town", "--task", "regression"], 3, "not a number"),
        (["--weight", "zip", "--categorical", "zip"], 2, "cannot be labels"),
        (["--test", "train.csv"], 2, "--holdout"),
        (["--test", "nwe.csv"], 3, "'new.csv'"),
        (["--report", "page.pdf"], 2, ".html"),
        (["-o", "train.csv"], 2, "also an input"),
        (["-o", "nowhere/m.sgw"], 5, "no folder"),
        (["--nonsense"], 2, "--nonsense"),
    ],
)
def test_a_mistake_at_fit_is_named_and_writes_nothing(options, code, words):
    fit(*options).failed(code, words)
    assert sorted(os.listdir()) == ["new.csv", "train.csv"]


def test_mistakes_at_predict_are_named():
    predict().failed(4, "no file 'm.sgw'")
    fit()
    command("predict", "new.csv", "m.sgw").failed(4, "model comes before")
    predict("--keep", "di").failed(2, "--keep")
    predict("--interval", "90").failed(2, "0.9")
    predict("--interval", "0.9").failed(2, "--holdout")
    predict("-o", "out.xlsx").failed(2, ".csv")
    write(Path("new.csv"), as_csv(NEW).replace("area", "aera"))
    predict().failed(3, "new.csv", "'area'", "Did you mean 'aera'?")
    write(Path("m.sgw"), Path("m.sgw").read_bytes()[:-9])
    predict().failed(4, "damaged")


def test_a_test_file_gives_scores_and_intervals():
    summary = fit("--test", "new.csv", "--json").json
    errors = np.subtract(predict().column(), [row["price"] for row in NEW])
    assert by_name(summary["held_out"]["scores"])["Mean absolute error"]["value"] == pytest.approx(abs(errors).mean())
    bounds = predict("--interval", "0.8")
    assert np.less(bounds.column("lower"), bounds.column("upper")).all()


def test_evaluate_agrees_with_scikit_learn():
    fit(rows=with_classes(ROWS, "no", "yes"))
    new = with_classes(NEW, "no", "yes")
    write(Path("new.csv"), as_csv(new, price=lambda label: str(label == "yes").upper()))
    result = command("evaluate", "m.sgw", "new.csv", "--json")
    scores, y, chances = (
        by_name(result.json["scores"]),
        [row["price"] for row in new],
        predict().column("probability_yes"),
    )
    assert scores["Log loss"]["value"] == pytest.approx(log_loss(y, chances))
    assert scores["ROC AUC"]["value"] == pytest.approx(roc_auc_score(y, chances))
    assert result.json["origin"] == "held out"
    write(Path("new.csv"), as_csv([new[0], new[1] | {"price": "maybe"}]))
    command("evaluate", "m.sgw", "new.csv").failed(3, "new.csv, line 3", "'no', 'yes'")


@pytest.mark.parametrize("labels", [(), ("a", "b", "c")])
def test_reasons_and_explanations_are_the_librarys(labels):
    fit(rows=with_classes(ROWS, *labels) if labels else ROWS)
    model = stagewise.load("m.sgw")
    explanation = model.explain(NEW)
    for number, row in enumerate(predict("--reasons", "2").rows):
        own = explanation[number, :, row["prediction"]] if labels else explanation[number]
        assert abs(float(row["reason_1_effect"])) == abs(own.values).max()
        assert float(row["reason_2_effect"]) == own[row["reason_2"]].values
    one = command("explain", "m.sgw", "new.csv", "--row", "40", "--json").json
    assert one["score"] == pytest.approx(model.decision_function(NEW)[39].max() if labels else model.predict(NEW)[39])
    assert "(total)" in command("explain", "m.sgw", "new.csv", "--row", "1").out
    ranked = command("explain", "m.sgw", "new.csv", "--json").json["terms"]
    assert [each["name"] for each in ranked] == model.importance(NEW).names
    assert "area" in command("explain", "m.sgw").out
    every = command("explain", "m.sgw", "new.csv", "-o", "-").column("area (b)" if labels else "area")
    assert every == (explanation[:, "area", "b"] if labels else explanation[:, "area"]).values.tolist()


def test_inspect_export_and_parameters():
    fit()
    described = command("inspect", "m.sgw", "--json").json
    assert (described["target"], described["rounds"], described["parameters"]["min_samples_leaf"]) == ("price", 8, 3)
    assert by_name(described["columns"])["country"]["labels"] == ["DK", "NA", "US"]
    assert "Held-out" in command("inspect", "m.sgw").out
    assert command("export", "m.sgw", "-o", "m.onnx", "--json").json["format"] == "ONNX"
    stagewise.load("m.sgw").export("own.onnx")
    assert Path("m.onnx").read_bytes() == Path("own.onnx").read_bytes()
    command("export", "m.sgw", "-o", "m.pkl").failed(2, ".onnx")
    assert by_name(command("parameters", "--json").json).keys() >= stagewise.GBMClassifier().get_params().keys()


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet", "out.jsonl"])
def test_every_output_format_holds_the_same(name):
    fit()
    assert predict("--keep", "id", "--keep", "town", "-o", name).out == ""
    if name.endswith("parquet"):
        frame = pd.read_parquet(name)
    elif name.endswith("jsonl"):
        frame = pd.DataFrame(map(json.loads, Path(name).read_text(encoding="utf-8").splitlines()))
    else:
        frame = pd.read_csv(name, sep="\t" if "tsv" in name else ",", dtype=str).astype({"prediction": float})
    wanted = {"id": [row["id"] for row in NEW], "town": [row["town"] for row in NEW], "prediction": predict().column()}
    assert frame.to_dict("list") == wanted
    assert name.endswith(".gz") == Path(name).read_bytes().startswith(gzip.compress(b"")[:2])


def test_a_file_without_rows_gives_a_header():
    fit(rows=with_classes(ROWS, "a", "b"))
    write(Path("new.csv"), ",".join(NEW[0]))
    assert predict("--keep", "id", "--reasons", "1").out.startswith(
        "id,prediction,probability_a,probability_b,reason_1,"
    )


def test_formulas_stay_text():
    fit(rows=with_classes(ROWS, "=1+1", "@x"))
    ids = ["=SUM(A1)", "+cmd", "-2+3", "@a", "\tx", "-5", "+1.5", "a=b", 'say "hi"\nthere']
    write(Path("new.csv"), as_csv({"=name": each} | row for each, row in zip(ids, NEW, strict=False)))
    outcome = predict("--keep", "=name")
    assert outcome.column("'=name", str) == [f"'{each}" for each in ids[:5]] + ids[5:]
    assert set(outcome.column(kind=str)) <= {"'=1+1", "'@x"}


def test_output_is_whole_or_absent_and_never_an_input(monkeypatch):
    fit()
    os.symlink("new.csv", "link.csv")
    for name in ("new.csv", "./new.csv", "link.csv", "m.sgw"):
        predict("-o", name).failed(2, "also an input")
    monkeypatch.setattr("stagewise.cli.reading.source._MOST_ROWS_AT_ONCE", 8)
    write(Path("out.csv"), "earlier")
    write(Path("new.csv"), as_csv([*NEW, NEW[0] | {"built": "soon"}]))
    predict("-o", "out.csv").failed(3, "line 42")
    assert Path("out.csv").read_text() == "earlier"
    assert sorted(os.listdir()) == ["link.csv", "m.sgw", "new.csv", "out.csv", "train.csv"]


def test_models_that_were_fitted_in_python():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "code": draw.integers(1, 4, 60),
            "mixed": pd.Series([1, "a", "b"] * 20, dtype=object),
            "answer": draw.choice(["Yes", "No"], 60),
            "opens": [dt.time(int(hour), 30) for hour in draw.integers(0, 24, 60)],
            "lasts": pd.to_timedelta(draw.integers(0, 200_000, 60), "s"),
            7: draw.normal(size=60),
        }
    )
    y, settings = draw.normal(size=60), {"n_estimators": 8, "min_samples_leaf": 2}
    model = stagewise.GBMRegressor(categorical_features=["code"], **settings).fit(frame, y)
    model.save("m.sgw")
    frame.assign(answer=frame["answer"] == "Yes").to_csv("new.csv")
    assert predict().column() == model.predict(frame).tolist()

    X = draw.normal(size=(60, 3))
    (model := stagewise.GBMRegressor(**settings).fit(X, y)).save("m.sgw")
    np.savetxt("new.csv", X, delimiter=",")
    predict().failed(3, "--header-line 0")
    assert predict("--header-line", "0").column() == model.predict(X).tolist()
