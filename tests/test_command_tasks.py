"""The command with quantiles, distributions, exposures, ranking and survival: always the library's own figures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import QUICK, command

import stagewise
from stagewise.report import figures

_draw = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": _draw.normal(size=200).round(4), "b": _draw.normal(size=200).round(4)})
COUNTS = _draw.poisson(np.exp(FRAME["a"]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(frame, *options):
    frame.to_csv("data.csv", index=False)
    summary = command("fit", "data.csv", "-t", "y", "-o", "m.sgw", "--json", *QUICK, *options).json
    return summary, stagewise.load("m.sgw")


def predict(*options):
    return command("predict", "m.sgw", "data.csv", *options)


def test_several_quantiles():
    summary, model = fit(FRAME.assign(y=COUNTS), "--loss", "Quantile([0.1, 0.5, 0.9])")
    score = summary["held_out"]["scores"][0]
    assert score["value"] < score["baseline"]
    outcome = predict("--reasons", "1")
    assert outcome.column("prediction_0.9") == model.predict(FRAME)[:, 2].tolist()
    assert np.array_equal(np.abs(outcome.column("reason_1_effect")), abs(model.explain(FRAME).values[:, :, 1]).max(1))
    assert (
        command("explain", "m.sgw", "data.csv", "--row", "1", "--json").json["prediction"] == model.predict(FRAME)[0, 1]
    )


@pytest.mark.parametrize(
    ("options", "title"),
    [
        (["--loss", "Quantile([0.1, 0.5, 0.9])"], "Actual against quantile 0.5"),
        (["--loss", "normal"], "Standardised negative log-likelihood"),
        (["--loss", "ndcg", "--group", "query"], "What comes first?"),
        (["--event", "died"], "Who lasts longer?"),
    ],
)
def test_every_job_has_a_report(options, title, monkeypatch):
    monkeypatch.setattr(figures, "picture", lambda title, caption, draw: figures.Picture(title, caption, "data:,"))
    fit(FRAME.assign(y=COUNTS, query=np.arange(200) % 20, died=FRAME["b"] > -1), *options, "--report", "fit.html")
    assert command("evaluate", "m.sgw", "data.csv", "--report", "evaluate.html").code == 0
    assert all(title in Path(name).read_text(encoding="utf-8") for name in ("fit.html", "evaluate.html"))


def test_a_target_outside_the_domain_is_named_by_its_line():
    FRAME.assign(y=[np.nan, np.nan, 1, -1, *COUNTS[4:]]).to_csv("data.csv", index=False)
    command("fit", "data.csv", "-t", "y", "-o", "m.sgw", "--loss", "poisson").failed(3, "line 5, column 'y'", "from 0")


def test_an_event_column_that_means_something_else_is_refused():
    FRAME.assign(y=COUNTS, censored=COUNTS > 0, status=1 + (COUNTS > 0)).to_csv("data.csv", index=False)
    command("fit", "data.csv", "-t", "y", "-o", "m.sgw", "--event", "censored").failed(2, "the opposite")
    command("fit", "data.csv", "-t", "y", "-o", "m.sgw", "--event", "status").failed(3, "'2'", "1 where the event")


def test_a_row_of_sums_without_a_label_is_left_out():
    frame = FRAME.assign(y=COUNTS + 0.5)
    frame.loc[200] = frame.sum().round(4)
    assert fit(frame)[0]["rows"] == 200
    assert "line 202: left out as a footer" in command("evaluate", "m.sgw", "data.csv").err
    assert fit(frame, "--keep-footer")[0]["rows"] == 201
    frame.loc[200, "y"] *= 1.01
    assert fit(frame)[0]["rows"] == 201


def inspected(*cells):
    Path("data.csv").write_text("key,cell\n" + "".join(f"{key},{cell}\n" for key, cell in enumerate(cells)))
    return command("inspect", "data.csv", "--json").json["columns"][1]


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b-%y", "%B %Y"])
def test_months_are_dates(form):
    column = inspected(*pd.date_range("2010-03-01", periods=20, freq="MS").strftime(form))
    assert (column["kind"], column["detail"]) == ("datetime", "2010-03-01 to 2011-10-01")


def test_seasons_are_labels():
    assert inspected(*(f"{year}-{year - 1999:02}" for year in range(2000, 2014)))["kind"] == "category"


def test_a_databases_rule_under_the_header_is_no_row():
    Path("data.csv").write_text("id,amount\n--,------\n1,2.5\n2,3.5\n\n(2 rows affected)\n")
    found = command("inspect", "data.csv", "--json").json
    assert (found["rows"], [each["kind"] for each in found["columns"]]) == (2, ["number", "number"])


def test_a_distribution_gives_its_spread_and_intervals():
    _, model = fit(FRAME.assign(y=COUNTS), "--loss", "normal")
    outcome, distribution = predict("--interval", "0.8"), model.predict_distribution(FRAME)
    assert outcome.column("standard_deviation") == distribution.std().tolist()
    assert outcome.column("upper") == pytest.approx(distribution.ppf(0.9))


def test_an_exposure_multiplies_the_prediction():
    summary, _ = fit(FRAME.assign(years=1.5, y=COUNTS.clip(0, 2)), "--loss", "poisson", "--exposure", "years")
    assert summary["task"] == "regression"
    before = predict().column()
    FRAME.assign(years=3).to_csv("data.csv", index=False)
    assert predict().column() == pytest.approx(np.multiply(before, 2))


def test_ranking():
    frame = FRAME.assign(query=[f"q{n % 20}" for n in range(200)], y=COUNTS.clip(0, 3))
    summary, model = fit(frame, "--task", "ranking", "--group", "query")
    [score] = summary["held_out"]["scores"]
    assert score["name"] == "NDCG at 10"
    assert score["value"] > score["baseline"]
    [score] = command("evaluate", "m.sgw", "data.csv", "--json").json["scores"]
    assert score["value"] == pytest.approx(model.score(frame, frame["y"]))
    command("fit", "data.csv", "-t", "y", "-o", "m.sgw", "--loss", "ndcg").failed(2, "--group")
    FRAME.to_csv("data.csv", index=False)
    assert predict().column() == model.predict(frame).tolist()


def test_survival():
    times, died = np.exp(-FRAME["a"] + FRAME["b"] / 9).round(5), np.arange(200) % 4 > 0
    summary, model = fit(FRAME.assign(y=times, died=np.where(died, "yes", "no")), "--event", "died")
    assert (summary["task"], model.n_features_in_) == ("survival", 2)
    assert summary["held_out"]["scores"][0]["value"] > 0.7
    assert predict("--at", "2").column("survival_2") == model.predict_survival_function(FRAME, 2)[:, 0].tolist()
    score = command("evaluate", "m.sgw", "data.csv", "--json").json["scores"][0]
    assert score["value"] == model.score(FRAME, np.rec.fromarrays([died, times], names="event,time"))
    assert "GBMSurvival" in command("inspect", "m.sgw").out
    command("fit", "data.csv", "-t", "y", "-o", "other.sgw", "--task", "survival").failed(2, "--event")
    assert not Path("other.sgw").exists()


def test_several_targets_from_python():
    FRAME.to_csv("data.csv", index=False)
    model = stagewise.GBMClassifier(n_estimators=5).fit(FRAME, (FRAME > 0).to_numpy(int))
    model.save("m.sgw")
    assert predict().column("prediction_1", int) == model.predict(FRAME)[:, 1].tolist()
