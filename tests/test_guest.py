"""Living in someone else's process: threads, forks, Ctrl-C, and folders that cannot be written."""

import gc
import inspect
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from support import assert_same_fit, classes_of, mixed_table, numeric_table

import stagewise
from stagewise import GBMClassifier, GBMRegressor
from stagewise.model import model as model_module
from stagewise.runtime import cache, team
from stagewise.runtime.jit import kernel

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

PATIENCE = 120  # seconds; only a deadlock takes so long
X, Y = mixed_table(6000)  # enough for a team of threads
SAVED = Path(__file__).parent / "saved_models" / "format1"


def fit(**parameters):
    return GBMRegressor(**{"n_estimators": 20, "subsample": 0.8} | parameters).fit(X, Y)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored, and an endless fit would then never end."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def model():
    return fit()


def holds_in_a_fork(condition):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        os._exit(0 if condition() else 1)
    finally:
        os._exit(2)


def fits_like(model):
    return np.array_equal(fit().predict(X), model.predict(X))


def add_one(number: int) -> int:
    return number + 1


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_fork_after_a_fit(model):
    assert holds_in_a_fork(lambda: fits_like(model))


def test_fork_while_another_thread_fits(model):
    has_started, is_over = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(fit, n_estimators=10**6, callbacks=[lambda *_: has_started.set() or is_over.is_set()])
        try:
            assert has_started.wait(PATIENCE)
            assert all(holds_in_a_fork(lambda: fits_like(model)) for _ in range(3))
        finally:
            is_over.set()


def test_fork_while_another_thread_compiles(own_cache, monkeypatch):
    is_compiling, load = threading.Event(), cache.KernelCache.load_overload
    monkeypatch.setattr(cache.KernelCache, "load_overload", lambda *given: is_compiling.set() or load(*given))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(lambda: kernel(add_one).call(1))
        assert is_compiling.wait(PATIENCE)
        assert holds_in_a_fork(lambda: kernel(add_one).call(2) == 3)
        assert answer.result() == 2


def test_fork_while_another_thread_prepares_a_first_prediction(model, monkeypatch):
    is_preparing, is_over, prepare = threading.Event(), threading.Event(), model_module.Predictor

    def prepare_slowly(*parts):
        if not is_preparing.is_set():
            is_preparing.set()
            is_over.wait(PATIENCE)
        return prepare(*parts)

    expected, fresh = model.predict(X), fit()
    monkeypatch.setattr(model_module, "Predictor", prepare_slowly)
    with ThreadPoolExecutor() as pool:
        pool.submit(fresh.predict, X)
        assert is_preparing.wait(PATIENCE)
        agrees = holds_in_a_fork(lambda: np.array_equal(fresh.predict(X), expected))
        is_over.set()
    assert agrees


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "loky"])
def test_joblib_back_ends(backend, model):
    jobs = [joblib.delayed(GBMRegressor(**model.get_params()).fit)(X, Y) for _ in range(3)]
    *models, predictions = joblib.Parallel(2, backend=backend)([*jobs, joblib.delayed(model.predict)(X)])
    for other in models:
        assert_same_fit(model, other)
    assert_array_equal(predictions, model.predict(X))


def test_grid_search_in_two_processes():
    searches = [
        GridSearchCV(GBMClassifier(n_estimators=5), {"max_depth": [1, 4]}, cv=2, n_jobs=n_jobs, error_score="raise")
        for n_jobs in (1, 2)
    ]
    assert_array_equal(*(each.fit(X, classes_of(Y, 2)).cv_results_["mean_test_score"] for each in searches))


def test_threads_share_one_model_from_its_first_prediction(model):
    array, y = numeric_table(30_000)
    shared = GBMRegressor(n_estimators=100).fit(array[:2000], y[:2000])
    batches = [slice(start, start + size) for start in range(40) for size in (1, 7, 200, 29_000)]
    with ThreadPoolExecutor(6) as pool:
        refit = pool.submit(fit)
        answers = list(pool.map(lambda rows: shared.predict(array[rows]), batches))
    expected = shared.predict(array)
    for rows, answer in zip(batches, answers, strict=True):
        assert_array_equal(answer, expected[rows])
    assert_same_fit(model, refit.result())


def test_threads_never_outnumber_the_usable_cpus(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    counts = []
    fit(n_jobs=8, callbacks=[lambda *_: counts.append(threading.active_count())])
    assert max(counts) <= threading.active_count()


def test_a_fit_goes_on_when_the_system_has_no_more_threads(model, own_cache, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_same_fit(model, fit(n_jobs=3))
    assert kernel(add_one).call(1) == 2


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("stagewise")]


def count_calls(work, interrupted=None):
    """Run `work`, with Ctrl-C on entering the library's function call of this number."""
    counter, package = itertools.count(), str(Path(stagewise.__file__).parent)

    def watch(frame, event, argument):
        is_counted = event == "call" and frame.f_code.co_filename.startswith(package)
        # A generator's frame may be entered by the garbage collector, where Python ignores exceptions.
        if is_counted and not frame.f_code.co_flags & inspect.CO_GENERATOR and next(counter) == interrupted:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(counter)


def test_ctrl_c_anywhere_leaves_the_old_model_and_the_next_fit_works(model):
    other = fit(n_estimators=2)

    def work():
        GBMRegressor(n_estimators=2).fit(X, Y).predict(X)
        other.fit(X, Y)

    work()
    n_calls = count_calls(work)
    for call in range(0, n_calls - 20, n_calls // 60):
        old = other._model
        with pytest.raises(KeyboardInterrupt):
            count_calls(work, call)
        assert other._model is old
    assert fits_like(model)


def test_pausing_for_ctrl_c_changes_no_bit(monkeypatch):
    table = X.astype({"town": object})
    whole = GBMRegressor(n_estimators=3, early_stopping=True).fit(table, Y)
    monkeypatch.setattr("stagewise.boosting.scores._SCORES_PER_CALL", 1)
    monkeypatch.setattr("stagewise.data.raw._VALUES_PER_PAUSE", 7)
    assert_same_fit(whole, GBMRegressor(n_estimators=3, early_stopping=True).fit(table, Y))


def test_a_signal_stops_an_endless_fit_and_its_threads(model):
    def press(round_number, history, so_far):
        if round_number == 3:
            threading.Thread(target=signal.pthread_kill, args=(threading.main_thread().ident, signal.SIGINT)).start()

    before = set(workers())
    with pytest.raises(KeyboardInterrupt):
        fit(n_estimators=10**6, callbacks=[press])
    assert set(workers()) <= before
    assert fits_like(model)


def test_ctrl_c_does_not_wait_for_the_compiler_nor_disturb_it(own_cache, monkeypatch):
    is_interrupted, load = threading.Event(), cache.KernelCache.load_overload

    def press_and_load(*given):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert is_interrupted.wait(PATIENCE)
        return load(*given)

    monkeypatch.setattr(cache.KernelCache, "load_overload", press_and_load)
    compiled = kernel(add_one)
    with pytest.raises(KeyboardInterrupt):
        compiled.call(1)
    is_interrupted.set()
    assert compiled.call(1) == 2


def test_a_worker_keeps_its_memory_when_the_team_is_abandoned(monkeypatch):
    """As after a second Ctrl-C, which cuts short the wait for the workers."""
    is_serving, is_over = threading.Event(), threading.Event()
    monkeypatch.setitem(vars(team._serve), "call", lambda *_: is_serving.set() or is_over.wait(PATIENCE))
    abandoned = team.Team(2)
    abandoned.wake()
    assert is_serving.wait(PATIENCE)
    counters = weakref.ref(abandoned._counters)
    del abandoned
    gc.collect()
    is_alive = counters() is not None
    is_over.set()
    assert is_alive


@pytest.mark.parametrize("damage", ["emptied", "cut", "changed", "stale", "folder"])
def test_a_damaged_or_stale_cache_is_compiled_again(damage, own_cache, monkeypatch):
    assert [kernel(add_one)._compiled.cache_hits for _ in range(2)] == [0, 1]
    [file] = [path for path in own_cache.rglob("*") if path.is_file()]
    content = file.read_bytes()
    if damage == "stale":
        monkeypatch.setattr(cache, "sources_digest", lambda: b"other sources")
    elif damage == "folder":
        file.unlink()
        file.mkdir()
    else:
        file.write_bytes(
            {"emptied": b"", "cut": content[:-9], "changed": content[:500] + bytes(99) + content[599:]}[damage]
        )
    again = kernel(add_one)
    assert (again.call(1), again._compiled.cache_hits) == (2, 0)
    assert kernel(add_one)._compiled.cache_hits == (damage != "folder")


PREDICT = f"""
import json, pathlib, stagewise
recorded = json.loads(pathlib.Path({str(SAVED / "array.json")!r}).read_text())
assert stagewise.load({str(SAVED / "array.sgw")!r}).predict(recorded["X"]).tolist() == recorded["expected"]["predict"]
"""


def start_python(script, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", script]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def outcome(process):
    return process.communicate(timeout=PATIENCE)[0].decode(), process.returncode


def test_two_processes_compile_at_once_and_a_third_uses_their_cache(tmp_path):
    for scripts in ([PREDICT] * 2, ["import numba.core.ccallback as c; del c.CFunc._compile_uncached" + PREDICT]):
        processes = [start_python(script, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache") for script in scripts]
        assert list(map(outcome, processes)) == [("", 0)] * len(scripts)
    assert os.listdir(tmp_path) == ["cache"]


def test_a_read_only_install_and_home(tmp_path):
    """A file stands wherever a cache folder could go, which stops even root."""
    package = shutil.copytree(
        Path(stagewise.__file__).parent, tmp_path / "stagewise", ignore=shutil.ignore_patterns("__pycache__")
    )
    for source in list(package.rglob("__init__.py")):
        source.with_name("__pycache__").touch()
    home, before = package / "__pycache__", set(tmp_path.rglob("*"))
    script = PREDICT + f"assert stagewise.__file__.startswith({str(tmp_path)!r})"
    assert outcome(start_python(script, tmp_path, HOME=home, XDG_CACHE_HOME=home, PYTHONPATH=tmp_path)) == ("", 0)
    assert set(tmp_path.rglob("*")) == before


def test_a_fit_prints_nothing_writes_nothing_and_leaves_no_thread(tmp_path, monkeypatch, capfd, recwarn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stagewise.boosting.progress._QUIET_SECONDS", 0.0)
    before = set(workers())
    GBMClassifier(learning_rate=0.5).fit(X, classes_of(Y, 3)).predict_proba(X)
    assert (capfd.readouterr(), os.listdir(), recwarn.list) == (("", ""), [], [])
    assert set(workers()) <= before
