"""The progress bar shows on a terminal once a fit is long, and nothing else is ever printed."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import numeric_table

from stagewise import GBMRegressor
from stagewise.boosting import progress

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def fit(**parameters):
    GBMRegressor(n_estimators=7, **parameters).fit(*numeric_table())


def read_until_closed(descriptor):
    text = b""
    try:
        while chunk := os.read(descriptor, 4096):
            text += chunk
    except OSError:  # how Linux reports that the other end has closed
        pass
    os.close(descriptor)
    return text.decode()


@pytest.fixture
def shown_on_a_terminal(monkeypatch):
    """A function that runs an action with standard error on a terminal, and returns what appeared."""
    pty = pytest.importorskip("pty")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")

    def show(action):
        screen, terminal = pty.openpty()
        with ThreadPoolExecutor(1) as pool:
            shown = pool.submit(read_until_closed, screen)
            with open(terminal, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
                patch.setattr(sys, "stderr", stream)
                action()
                assert sys.stderr is stream
            return shown.result()

    return show


@pytest.fixture
def every_fit_is_long(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.0)


def test_a_long_fit_shows_its_rounds_and_loss(shown_on_a_terminal, every_fit_is_long):
    shown = shown_on_a_terminal(fit)
    assert "7/7" in shown
    assert "training loss" in shown


def test_a_short_fit_shows_nothing_unless_verbose(shown_on_a_terminal, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e6)
    assert shown_on_a_terminal(fit) == ""
    assert "7/7" in shown_on_a_terminal(lambda: fit(verbose=True))


@pytest.mark.parametrize("verbose", [False, 0])
def test_verbose_false_shows_nothing(verbose, shown_on_a_terminal, every_fit_is_long):
    assert shown_on_a_terminal(lambda: fit(verbose=verbose)) == ""


def test_a_failed_fit_gives_the_cursor_back(shown_on_a_terminal, every_fit_is_long):
    def fail():
        with pytest.raises(ZeroDivisionError):
            fit(callbacks=[lambda n_rounds, *_: 1 / (3 - n_rounds)])

    shown = shown_on_a_terminal(fail)
    assert shown.rindex(SHOW_CURSOR) > shown.rindex(HIDE_CURSOR)


def test_nothing_is_printed_to_a_pipe_unless_verbose(capfd, every_fit_is_long):
    fit()
    assert capfd.readouterr() == ("", "")
    fit(verbose=True)
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "7/7" in printed.err


def test_a_process_without_standard_error_can_fit(monkeypatch, capfd, every_fit_is_long):
    with open(os.devnull, "w") as closed:
        pass
    for stream in (None, closed, object()):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            fit()
    assert capfd.readouterr() == ("", "")
