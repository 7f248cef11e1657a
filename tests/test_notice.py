"""A person who waits for the compiler is told so, once; nobody else is told anything."""

import io
import sys
from types import SimpleNamespace

import numba
import pytest
from support import numeric_table

from stagewise import ForestRegressor, GBMRegressor
from stagewise.runtime import cache, notice
from stagewise.runtime.jit import kernel


class Terminal(io.StringIO):
    def isatty(self):
        return True


def add_one(number: int) -> int:
    return number + 1


def add_two(number: int) -> int:
    return number + 2


@pytest.fixture
def said(monkeypatch, tmp_path):
    """A function that gives what a new process writes as it calls some kernels. The cache starts empty."""

    def run(*functions, stream=Terminal, before=lambda: None):
        with monkeypatch.context() as patch:
            patch.setattr(notice, "_is_due", True)
            patch.setattr(sys, "stderr", written := stream())
            before()
            patch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
            assert [kernel(function).call(0) for function in functions] == [function(0) for function in functions]
        return written.getvalue()

    return run


def test_a_terminal_is_told_once_and_not_when_the_cache_serves(said):
    [line] = said(add_one, add_two).splitlines()
    assert "compiling" in line
    assert "once" in line
    assert said(add_one, add_two) == ""


def test_a_pipe_is_told_nothing(said):
    assert said(add_one, stream=io.StringIO) == ""


@pytest.mark.parametrize(("shell", "is_told"), [(SimpleNamespace(kernel=None), True), (object(), False), (None, False)])
def test_a_notebook_is_told_but_not_a_script_that_imports_ipython(shell, is_told, said, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    assert ("compiling" in said(add_one, stream=io.StringIO)) == is_told


def test_without_a_writable_folder_it_gives_the_remedy(said, monkeypatch):
    def refuse(*_):
        raise RuntimeError("no locator available")

    monkeypatch.setattr(cache.FunctionCache, "__init__", refuse)
    assert "NUMBA_CACHE_DIR" in said(add_one)


@pytest.mark.parametrize("kind", [ForestRegressor, GBMRegressor])
@pytest.mark.parametrize(("verbose", "is_told"), [(False, False), (0, False), ("auto", True), (None, True)])
def test_verbose_false_silences_it(kind, verbose, is_told, said):
    model = kind(n_estimators=1, verbose=verbose)
    assert ("compiling" in said(add_one, before=lambda: model.fit(*numeric_table()))) == is_told
