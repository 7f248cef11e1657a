"""A report has the right figures, says whose rows they are, warns of what it should, and is one inert file."""

import base64
import copy
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sklearn
from pictured import BAD_MATH, SCRIPT, as_target, awkward_table, fitted
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import stagewise
from stagewise import GBMClassifier, GBMRegressor
from stagewise.report import figures
from stagewise.report.scores import fit_estimate

NEW_X, NEW_Y = awkward_table(300, seed=1)
PLAIN = np.random.default_rng(0).normal(size=(600, 3))
NOISY = PLAIN[:, 0] + np.random.default_rng(1).normal(size=600)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(html)
        self.text = " ".join("".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def without_pictures(monkeypatch):
    monkeypatch.setattr(figures, "picture", lambda title, caption, draw: figures.Picture(title, caption, "data:,"))


def held_out_headings(report):
    return re.findall(r'<h[23]>([^<]*?) <span class="tag good">', report.html)


@pytest.mark.parametrize("kind", ["number", "two", "many"])
def test_the_page_is_one_inert_file_in_which_names_stay_text(kind, tmp_path):
    model = fitted(kind)[0]
    report = model.report(NEW_X, as_target(NEW_Y, kind), tmp_path / "report.html", title=f"</title>{SCRIPT}")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags | Page(report._repr_html_()).tags
    assert all(name in page.text for name in (SCRIPT, BAD_MATH, "_hidden", "2022-01-"))
    assert all(address.startswith("data:") for address in page.addresses)
    images = [base64.b64decode(each.partition(",")[2]) for each in page.addresses if "svg" in each[:20]]
    assert len(images) >= 7
    assert BAD_MATH in {text for image in images for text in ElementTree.fromstring(image).itertext()}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_opens_the_page_in_silence_and_would_refuse_another_file(tmp_path):
    def console(html):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        flags = "--headless --disable-gpu --no-first-run --disable-background-networking --enable-logging=stderr"
        command = [
            "chromium",
            *flags.split(),
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path}/own",
        ]
        command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        run = subprocess.run(
            [*command, "--dump-dom", (tmp_path / "page.html").as_uri()], capture_output=True, timeout=120, check=True
        )
        assert b"How good is it?" in run.stdout
        return [line for line in run.stderr.decode().splitlines() if ":CONSOLE" in line]

    html = fitted("two")[0].report(NEW_X, as_target(NEW_Y, "two")).html
    assert console(html) == []
    assert "Content Security Policy" in console(html.replace("<main>", '<main><img src="other.png">'))[0]


@pytest.mark.usefixtures("without_pictures")
class TestFigures:
    def test_a_regressors_scores_agree_with_scikit_learn(self):
        model, weights = fitted("number")[0], np.arange(300) % 4
        y, predicted = NEW_Y.to_numpy(), model.predict(NEW_X)
        scores = model.report(NEW_X, NEW_Y.where(weights > 0), sample_weight=weights).scores
        errors = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        for score, error in zip(scores, errors, strict=True):
            assert score.value == pytest.approx(error(y, predicted, sample_weight=weights))
        repeated = y.repeat(weights)
        assert scores[0].baseline == pytest.approx(repeated.std())
        assert scores[1].baseline == pytest.approx(np.abs(repeated - np.median(repeated)).mean())

    def test_a_classifiers_scores_agree_with_scikit_learn(self):
        model, y = fitted("two")[0], np.where(NEW_Y > 4.5, "_left", BAD_MATH)
        scores = model.report(NEW_X, y).scores
        for field, own in (("value", model), ("baseline", DummyClassifier().fit(NEW_X, y))):
            names = "neg_log_loss", "accuracy", "balanced_accuracy", "roc_auc"
            expected = [abs(metrics.get_scorer(name)(own, NEW_X, y)) for name in names]
            assert [getattr(score, field) for score in scores] == pytest.approx(expected)

    def test_the_area_under_the_curve_counts_weights_and_ties(self):
        y, weights = NOISY > 0, np.arange(600) % 4
        model = GBMClassifier(n_estimators=1, max_depth=2).fit(PLAIN, y)
        expected = metrics.roc_auc_score(y, model.decision_function(PLAIN), sample_weight=weights)
        assert model.report(PLAIN, y, sample_weight=weights).scores[-1].value == pytest.approx(expected)

    def test_a_model_gets_no_credit_for_an_exposure(self):
        years = np.exp(PLAIN[:, 0])
        X, y = np.column_stack([years, PLAIN[:, 1]]), np.random.default_rng(3).poisson(5 * years)
        model = GBMRegressor(n_estimators=3, loss="poisson", exposure_column=0)
        model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
        report, flat = model.report(X[300:], y[300:]), years * y[300:].sum() / years[300:].sum()
        assert report.scores[0].baseline == pytest.approx(metrics.mean_poisson_deviance(y[300:], flat[300:]))
        assert report.scores[-1].baseline == pytest.approx(metrics.r2_score(y[300:], flat[300:]))
        assert "no better than a constant" in " ".join(report.warnings)
        flat = years[:300] * y[:300].sum() / years[:300].sum()
        estimate = fit_estimate(model, model._truth(X[:300], y[:300]), X[:300])
        assert estimate.baseline == pytest.approx(metrics.mean_poisson_deviance(y[:300], flat))

    def test_nor_for_the_order_that_an_offset_gives(self):
        model = GBMClassifier(n_estimators=3, offset_column=0).fit(PLAIN, NOISY > 0)
        expected = metrics.roc_auc_score(NOISY > 0, PLAIN[:, 0])
        assert model.report(PLAIN, NOISY > 0).scores[-1].baseline == pytest.approx(expected)

    def test_only_new_rows_are_called_held_out(self):
        model, X, y = fitted("number")
        assert held_out_headings(model.report(NEW_X, NEW_Y)) == ["On these 300 rows", "Where does it go wrong?"]
        for rows in (slice(None), slice(None, None, -9), slice(3, 4)):
            report = model.report(X[rows].iloc[:, ::-1], y[rows])
            assert (report.rows, held_out_headings(report)) == ("training", [])
            assert "This page has no held-out score" in report.html

    @pytest.mark.parametrize("kind", ["GBMRegressor", "ForestRegressor"])
    def test_a_saved_model_still_knows_its_rows(self, kind, tmp_path):
        getattr(stagewise, kind)(n_estimators=2).fit(PLAIN[:300], NOISY[:300]).save(tmp_path / "model.sgw")
        model = stagewise.load(tmp_path / "model.sgw")
        assert model.report(PLAIN[:300], NOISY[:300]).rows == "training"
        assert model.report(PLAIN[300:], NOISY[300:]).rows == "held out"

    def test_a_warm_start_remembers_the_earlier_rows_and_a_new_fit_forgets_them(self):
        parts = [(PLAIN[start : start + 200], NOISY[start : start + 200]) for start in (0, 200, 400)]
        model = GBMRegressor(n_estimators=2, warm_start=True).fit(*parts[0]).set_params(n_estimators=4).fit(*parts[1])
        assert [model.report(*part).rows for part in parts] == ["training", "training", "held out"]
        model.set_params(warm_start=False).fit(*parts[2])
        assert [model.report(*part).rows for part in parts] == ["held out", "held out", "training"]

    def test_the_new_ones_among_mixed_rows_are_scored_apart(self):
        model, X, y = fitted("number")
        report = model.report(pd.concat([X[:100], NEW_X]), pd.concat([y[:100], NEW_Y]))
        assert (report.rows, held_out_headings(report)) == ("mixed", ["On the 300 rows that the fit did not have"])
        assert "25% are identical" in report.html
        assert f"<b>{metrics.root_mean_squared_error(NEW_Y, model.predict(NEW_X)):#.3g}</b>" in report.html

    def test_rows_that_cannot_be_checked_are_unknown(self):
        model = copy.copy(fitted("number")[0])
        model._fingerprint = None
        assert (model.report(NEW_X, NEW_Y).rows, held_out_headings(model.report(NEW_X, NEW_Y))) == ("unknown", [])
        large = np.random.default_rng(5).normal(size=(50_000, 3))
        model = GBMRegressor(n_estimators=2).fit(large, large[:, 0])
        assert [model.report(PLAIN[:count], NOISY[:count]).rows for count in (50, 600)] == ["unknown", "held out"]
        for init, expected in ((Ridge().fit(PLAIN, NOISY), "unknown"), (Ridge(), "held out")):
            model = GBMRegressor(n_estimators=2, init=init).fit(PLAIN[:300], NOISY[:300])
            assert model.report(PLAIN[300:], NOISY[300:]).rows == expected

    def test_a_validation_score_counts_as_held_out_only_if_its_rows_were(self):
        X, y = awkward_table()
        model = GBMRegressor(n_estimators=9).fit(X, y, X_val=NEW_X, y_val=NEW_Y)
        assert model.report(NEW_X, NEW_Y).rows == "validation"
        report = model.report(X, y)
        assert held_out_headings(report) == ["The fit's own estimate for new rows"]
        assert f"<b>{metrics.root_mean_squared_error(NEW_Y, model.predict(NEW_X)):#.3g}</b>" in report.html
        model = GBMRegressor(n_estimators=9).fit(X, y, X_val=X[:99], y_val=y[:99])
        assert held_out_headings(model.report(X, y)) == []
        assert "none was measured" in model._repr_html_()

    @pytest.mark.parametrize("kind", ["number", "two"])
    @pytest.mark.parametrize(
        ("make", "expected"),
        [
            (lambda y, rng: np.exp(y) + rng.normal(size=len(y)) / 1e3, "may give the answer away"),
            (lambda y, rng: np.where(y > 0, "late", None) if len(set(y)) == 2 else -y, "may give the answer away"),
            (lambda y, rng: [f"user {each}" for each in rng.permutation(len(y))], "looks like an identifier"),
            (lambda y, rng: rng.permutation(len(y)) + 1000, "looks like an identifier"),
            (lambda y, rng: [f"{each:,.1f}" for each in rng.gamma(2, 900, len(y))], "was read as a category"),
            (lambda y, rng: np.full(len(y), np.nan), "was empty in training"),
            (lambda y, rng: rng.integers(0, 10**7, len(y)), None),
            (lambda y, rng: y + rng.normal(size=len(y)) / 2, None),
            (lambda y, rng: rng.integers(98_000, 98_050, len(y)).astype(str), None),
        ],
    )
    def test_a_column_gets_the_warning_that_it_deserves(self, kind, make, expected):
        y = NOISY if kind == "number" else (NOISY > 0) * 1
        X = pd.DataFrame({"fine": PLAIN[:, 0], "odd": make(y, np.random.default_rng(2))})
        model = (GBMRegressor if kind == "number" else GBMClassifier)(n_estimators=10).fit(X[:300], y[:300])
        for rows in (slice(300), slice(300, None)):
            headlines = [each.partition(".")[0] for each in model.report(X[rows], y[rows]).warnings]
            assert headlines == ([f"“odd” {expected}"] if expected else [])

    def test_rows_from_the_groups_of_training_are_pointed_out(self):
        X = pd.DataFrame({"fine": PLAIN[:, 0], "shop": [f"shop {row // 10}" for row in range(600)]})
        model = GBMRegressor(n_estimators=10, group_column="shop").fit(X[:300:2], NOISY[:300:2])
        assert model.report(X[1:300:2], NOISY[1:300:2]).warnings[0].startswith("These rows are not from new groups.")
        assert not model.report(X[300:], NOISY[300:]).warnings

    def test_rare_classes_few_rows_and_a_useless_model_are_pointed_out(self):
        y = np.where(np.arange(600) % 50 == 0, "rare", np.where(NOISY > 0, "a", "b"))
        model = GBMClassifier(n_estimators=10).fit(PLAIN, y)
        assert model.report(PLAIN, y).warnings[0].startswith("One class has few rows. In this table: “rare” (12 rows).")
        warnings = " ".join(model.report(-PLAIN[:60], y[:60]).warnings)
        assert "no better than a constant" in warnings
        assert "only 60 rows" in warnings


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (stagewise.ForestClassifier(n_estimators=30, max_depth=3, oob_score=True), NOISY > 0, "did not draw it"),
        (stagewise.AdaBoostRegressor(n_estimators=3), NOISY, "gained by splitting"),
        (stagewise.DeepBoostClassifier(n_estimators=3), NOISY > 0, "Learning curves"),
        (GBMRegressor(n_estimators=3, base_learner=Ridge()), NOISY, "3 rounds of Ridge"),
        (GBMRegressor(n_estimators=3), np.ones(600), "no tree that splits"),
    ],
)
def test_every_kind_of_model_has_a_report(model, y, expected):
    assert expected in Page(model.fit(PLAIN, y).report(PLAIN, y).html).text


def test_bad_input_is_refused_and_writes_nothing(tmp_path):
    model, X, y = fitted("two")
    with pytest.raises(ValueError, match=r"must end in \.html"):
        model.report(X, y, tmp_path / "model.sgw")
    with pytest.raises(ValueError, match="labels that are not in"):
        model.report(X, y + "s", tmp_path / "report.html")
    with pytest.raises(ValueError, match="lacks 1 of the columns"):
        model.report(X.drop(columns="wait"), y, tmp_path / "report.html")
    with pytest.raises(NotFittedError):
        GBMClassifier().report(X, y)
    assert not list(tmp_path.iterdir())


def test_a_notebook_shows_a_summary_once_the_model_is_fitted():
    model = fitted("many")[0]
    page = Page(model._repr_mimebundle_()["text/html"])
    assert "script" not in page.tags
    assert all(text in page.text for text in (SCRIPT, "36 trees", "learning_rate=0.3, ", "none was measured"))
    assert "sk-container" in GBMClassifier()._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": repr(model)}
