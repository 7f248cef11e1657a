"""The generated page is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_page_of_parameters_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "parameter_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run `make docs`"


def test_the_demo_scores_well(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    assert float(re.search(r"ROC AUC +(\S+)", capsys.readouterr().out)[1]) > 0.97


@pytest.mark.parametrize("number", range(4), ids=["actuary", "forecaster", "search engineer", "clinician"])
def test_the_worked_examples_run_and_their_claims_hold(number):
    page = (ROOT / "docs" / "worked-examples.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[number], {})
