"""The generated pages are current, and the demo works."""

import runpy
from pathlib import Path

from command_support import command

ROOT = Path(__file__).parent.parent


def test_the_page_of_parameters_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "parameter_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run `make docs`"


def test_the_demo_scores_well(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))["write_samples"](tmp_path)
    model, options = tmp_path / "churn.sgw", ["--target", "left", "--ignore", "customer", "--json"]
    scores = command("fit", tmp_path / "customers.csv", "-o", model, *options).json["held_out"]["scores"]
    assert next(each["value"] for each in scores if each["name"] == "ROC AUC") > 0.75
    assert len(command("predict", model, tmp_path / "new.csv", "--keep", "customer").rows) == 200
