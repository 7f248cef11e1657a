"""What a real notebook shows. `make test-tools` installs what this needs."""

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")

CELLS = {
    "start": "from sklearn.datasets import load_wine\nfrom stagewise import GBMClassifier, plot\n"
    "X, y = load_wine(return_X_y=True, as_frame=True)",
    "fit": "model = GBMClassifier(n_estimators=20).fit(X, y)\nmodel",
    "bar": "GBMClassifier(n_estimators=20, verbose=True).fit(X, y);",
    "picture": "plot.importance(model);",
    "report": "model.report(X, y)",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """By cell, from a kernel that starts with an empty compile cache."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.delenv("MPLBACKEND", raising=False)
        nbclient.execute(notebook, timeout=300)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_the_first_fit_says_that_it_compiles(outputs):
    said = [(name, each.text) for name, own in outputs.items() for each in own if "compiling" in each.get("text", "")]
    assert [(name, text.count("compiling")) for name, text in said] == [("fit", 1)]


def test_a_model_a_picture_and_a_report_show_themselves(outputs):
    assert "20 rounds" in outputs["fit"][-1].data["text/html"]
    assert "image/png" in outputs["picture"][-1].data
    assert "<iframe" in outputs["report"][-1].data["text/html"]


def test_the_progress_bar_needs_no_widgets(outputs):
    [bar] = outputs["bar"]
    assert "20/20" in bar.data["text/plain"]
