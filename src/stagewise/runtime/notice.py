"""Telling a person who is waiting that kernels are being compiled."""

import contextlib
import sys

_CACHED = "Stagewise is compiling its code for this machine. That happens once: later runs load it from a cache."
_UNCACHED = "Stagewise is compiling its code, and has nowhere to keep it. Set NUMBA_CACHE_DIR to a writable folder."

_is_due = True


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(getattr(ipython, "get_ipython", lambda: None)(), "kernel")


def is_watched() -> bool:
    """Whether standard error goes to a terminal or a notebook."""
    with contextlib.suppress(AttributeError, ValueError):  # no stream, a logger's stand-in, or a closed one
        return is_in_notebook() or sys.stderr.isatty()
    return False


def announce_compiling(is_cached: bool) -> None:
    """At most once in a process."""
    global _is_due
    was_due, _is_due = _is_due, False
    if was_due and is_watched():
        with contextlib.suppress(OSError):  # the terminal has gone
            print(_CACHED if is_cached else _UNCACHED, file=sys.stderr, flush=True)


def respect(verbose: object) -> None:
    """An estimator that is told to be quiet stays so when it predicts, so this holds for the rest of the process."""
    global _is_due
    _is_due = _is_due and verbose != 0
