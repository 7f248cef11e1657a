"""The `stagewise` command. Importing it loads nothing heavy, so that `--help` answers at once."""

import gc
import os
import signal
import sys
from typing import Any, NoReturn

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # imports make many objects and no garbage


class _WithoutPandas:
    """PyArrow imports pandas wherever it is installed, which takes a third of a second. Only Dask needs it."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The stagewise command does not load pandas.", name=name)


def allow_pandas() -> None:
    if _WithoutPandas in sys.meta_path:
        sys.meta_path.remove(_WithoutPandas)


def main() -> NoReturn:
    """Run the command as a process of its own. `stagewise.cli.running.run` leaves the process as it is."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.meta_path.insert(0, _WithoutPandas)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from stagewise.cli.running import run

    code = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # the reader has gone, and Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # a last collection would only delay the exit
    sys.exit(code)
