"""The generated page is current."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_page_of_parameters_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "parameter_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run `make docs`"
