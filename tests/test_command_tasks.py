"""The command with quantiles, distributions, exposures, ranking and survival: always the library's own figures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import QUICK, command

import stagewise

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
    [score] = summary["held_out"]["scores"]
    assert score["value"] < score["baseline"]
    outcome = predict("--reasons", "1")
    assert outcome.column("prediction_0.9") == model.predict(FRAME)[:, 2].tolist()
    assert np.array_equal(np.abs(outcome.column("reason_1_effect")), abs(model.explain(FRAME).values[:, :, 1]).max(1))
    assert (
        command("explain", "m.sgw", "data.csv", "--row", "1", "--json").json["prediction"] == model.predict(FRAME)[0, 1]
    )
    command("evaluate", "m.sgw", "data.csv", "--report", "page.html").failed(2, "--report")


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
    assert score["name"] == "NDCG"
    assert score["value"] > score["baseline"]
    [score] = command("evaluate", "m.sgw", "data.csv", "--json").json["scores"]
    assert score["value"] == model.score(frame, frame["y"])
    command("fit", "data.csv", "-t", "y", "-o", "m.sgw", "--loss", "ndcg").failed(2, "--group")
    FRAME.to_csv("data.csv", index=False)
    assert predict().column() == model.predict(frame).tolist()


def test_survival():
    times, died = np.exp(-FRAME["a"] + FRAME["b"] / 9).round(5), np.arange(200) % 4 > 0
    summary, model = fit(FRAME.assign(y=times, died=np.where(died, "yes", "no")), "--event", "died")
    assert (summary["task"], model.n_features_in_) == ("survival", 2)
    assert summary["held_out"]["scores"][0]["value"] > 0.7
    assert predict("--at", "2").column("survival_2") == model.predict_survival_function(FRAME, 2)[:, 0].tolist()
    [score] = command("evaluate", "m.sgw", "data.csv", "--json").json["scores"]
    assert score["value"] == model.score(FRAME, np.rec.fromarrays([died, times], names="event,time"))
    assert "GBMSurvival" in command("inspect", "m.sgw").out
    command("fit", "data.csv", "-t", "y", "-o", "other.sgw", "--task", "survival").failed(2, "--event")
    assert not Path("other.sgw").exists()


def test_several_targets_from_python():
    FRAME.to_csv("data.csv", index=False)
    model = stagewise.GBMClassifier(n_estimators=5).fit(FRAME, (FRAME > 0).to_numpy(int))
    model.save("m.sgw")
    assert predict().column("prediction_1", int) == model.predict(FRAME)[:, 1].tolist()
