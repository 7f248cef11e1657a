"""What needs no card: the errors, prediction, and that every kernel compiles to PTX that rounds as the CPU does."""

import os
import pickle
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numba import config
from numpy.testing import assert_array_equal
from scipy import sparse
from support import LOSSES, make_plan, make_problem, numeric_table

from stagewise import GBMRegressor, load
from stagewise.boosting.training import train
from stagewise.cuda import coding, driver, evaluation, forest, histogram, partition, predictor, scan
from stagewise.cuda.compiler import _refuse_copied_calls
from stagewise.data.binning import ColumnBins
from stagewise.data.coding import make_coder
from stagewise.losses import SquaredError
from stagewise.runtime.memory import Elsewhere

KERNELS = [
    coding.code_rows,
    coding.take_rows,
    forest.add_trees,
    histogram.pack_stripes,
    histogram.clear_slots,
    histogram.sum_kernel(32),
    partition.plant,
    partition.partition,
    *scan.scan_kernels(True),
    *(evaluation.evaluation_kernel(loss.kernel) for loss in LOSSES.values()),
]


@pytest.fixture
def install_bindings(monkeypatch):
    """Stand something in for NVIDIA's bindings; None makes importing them fail."""

    def install(api):
        monkeypatch.setitem(sys.modules, "cuda.bindings", api and SimpleNamespace(driver=api))
        monkeypatch.setattr(driver, "_first_device", driver._first_device.__wrapped__)

    return install


def lacks_the_driver(flags):
    raise RuntimeError("libcuda.so.1 was not found")


@pytest.mark.parametrize(
    ("api", "message"),
    [
        (None, r'needs the cuda extra.*pip install "\.\[cuda\]"'),
        (SimpleNamespace(cuInit=lacks_the_driver), "needs an NVIDIA card, but no driver was found"),
        (SimpleNamespace(cuInit=lambda flags: [SimpleNamespace(name="CUDA_ERROR_NO_DEVICE")]), "card.*NO_DEVICE"),
    ],
)
def test_a_fit_names_what_is_missing_and_does_not_fall_back(install_bindings, api, message):
    install_bindings(api)
    estimator = GBMRegressor(n_estimators=2, device="cuda")
    with pytest.raises(RuntimeError, match=f'device="cuda" .*{message}'):
        estimator.fit(*numeric_table())
    assert not hasattr(estimator, "n_iter_")


def test_a_forked_child_is_told_to_spawn(monkeypatch):
    monkeypatch.setattr(driver, "_first_device", lambda: driver._Device(None, None, 1, 1, process=os.getppid()))
    with pytest.raises(RuntimeError, match=r'device="cuda" .* fork .*"spawn"'):
        GBMRegressor(n_estimators=2, device="cuda").fit(*numeric_table())


def test_a_loss_in_numpy_is_refused_by_name():
    class Doubled(SquaredError):
        def terms(self, y, raw):
            return tuple(2 * each for each in super().terms(y, raw))

    with pytest.raises(ValueError, match=r'device="cuda" takes only the built-in losses, not loss=.*Doubled'):
        GBMRegressor(n_estimators=2, loss=Doubled(), device="cuda").fit(*numeric_table())


def test_a_sparse_matrix_is_refused_by_name():
    X, y = numeric_table()
    with pytest.raises(ValueError, match=r'device="cuda" does not take sparse matrices'):
        GBMRegressor(n_estimators=2, device="cuda").fit(sparse.csr_array(X * (X > 2)), y)


def test_vector_leaves_are_refused_by_name():
    X, y = numeric_table()
    with pytest.raises(ValueError, match=r'device="cuda" .* vector leaves'):
        train(make_problem(X, y > 0), make_plan(LOSSES["multiclass"], {"n_outputs": 3}, device="cuda"))


def test_a_model_for_the_card_predicts_long_batches_without_one(install_bindings, monkeypatch, tmp_path):
    install_bindings(None)
    monkeypatch.setattr(predictor, "_FEWEST_WALKS", 1)
    X, y = numeric_table()
    fitted = GBMRegressor(n_estimators=3).fit(X, y)
    expected = fitted.predict(X)
    fitted.set_params(device="cuda").save(tmp_path / "model.sgw")
    for restored in (load(tmp_path / "model.sgw"), pickle.loads(pickle.dumps(fitted))):
        assert restored.device == "cuda"
        assert_array_equal(restored.predict(X), expected)


def test_a_fit_on_the_cpu_imports_nothing_for_the_card():
    script = (
        "import sys, stagewise\n"
        "stagewise.GBMRegressor(n_estimators=1).fit([[0], [1]], [0, 1]).predict([[0]])\n"
        "print([name for name in sys.modules if name.startswith(('stagewise.cuda', 'cuda', 'cupy'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.skipif(bool(config.BOUNDSCHECK), reason="checks change the code")
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_compiles_whole_and_rounds_every_operation_by_itself(kernel):
    ptx = kernel.ptx.decode()
    assert f".entry {kernel.name}(" in ptx
    assert not re.search(r"\bcall\b|\.extern \.func", ptx)
    # The driver may fuse an operation only if it does not name its rounding.
    assert not re.search(r"\b(fma|mad)\S*\.f64|\b(add|sub|mul|div)\.f64|\.approx", ptx)


def test_no_barrier_is_copied_into_the_arms_of_a_branch():
    running_sum, before_searching, both_sides_for_gaps = 2, 1, 2 * 2
    ptx = scan.scan_kernels(False)[0].ptx.decode()
    assert ptx.count("bar.sync") == running_sum + before_searching + both_sides_for_gaps


def test_a_call_that_python_copies_is_refused():
    def copied(work):
        try:
            return 1 / work
        finally:
            work()

    with pytest.raises(TypeError, match="Python copied a call"):
        _refuse_copied_calls(copied)


def test_a_mirrored_struct_points_to_the_copies_of_its_arrays():
    sent = []

    def upload(array):
        sent.append(array.copy())
        return Elsewhere(1000 * len(sent), array.dtype, array.nbytes)

    driver.Card.mirror(SimpleNamespace(upload=upload), coder := make_coder([ColumnBins(np.arange(3.0))]))
    *arrays, [record] = sent
    assert [record[name][0] for name in ("lookups", "edges", "level_codes")] == [1000, 2000, 3000]
    assert_array_equal(arrays[1], coder.edges)
