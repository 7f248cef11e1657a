"""From arguments to an exit code, with a message and no traceback for whatever the user can put right."""

import warnings
from collections.abc import Sequence

from stagewise.cli.commands import app
from stagewise.cli.problems import Problem, say

_UNEXPECTED, _INTERRUPTED = 1, 130


def run(arguments: Sequence[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            app(list(arguments), prog_name="stagewise")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Problem as problem:
        say(f"Error: {problem}")
        return problem.code
    except OSError as error:
        say(f"Error: {error}")
        return _UNEXPECTED
    except MemoryError:
        say("Error: there is not enough memory. Use fewer rows, or leave out some columns with --ignore.")
        return _UNEXPECTED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
