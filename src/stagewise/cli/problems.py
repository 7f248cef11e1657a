"""What can go wrong, each with its exit code; and how the user is told."""

import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LONGEST_VALUE = 60


class Problem(Exception):
    """A mistake that the user can put right. It is shown without a traceback."""

    code = 1


class UsageProblem(Problem):
    code = 2


class DataProblem(Problem):
    code = 3


class ModelProblem(Problem):
    code = 4


class OutputProblem(Problem):
    code = 5


@contextmanager
def refusals_as(kind: type[Problem], subject: str = "") -> Iterator[None]:
    """The library refuses bad input with a message that names the cause."""
    try:
        yield
    except (ValueError, TypeError, ImportError) as error:
        raise kind(f"{subject}: {error}" if subject else str(error)) from error


def printable(text: object) -> str:
    """Text from a file must not steer the terminal."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(text))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(value: str) -> str:
    return repr(value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "...")


def listed(values: Iterable[object], most: int = 8) -> str:
    texts = [shown(str(value)) for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def option(name: str, value: str) -> str:
    """As it would be typed."""
    return f"--{name} {shlex.quote(value[:_LONGEST_VALUE])}"
