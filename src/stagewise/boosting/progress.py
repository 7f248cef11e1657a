"""A progress bar that appears once a fit turns out to be long."""

import time
from typing import Any, Self

from stagewise.runtime.notice import is_in_notebook, is_watched

_QUIET_SECONDS, _SECONDS_BETWEEN_FRAMES = 2.0, 0.2


class ProgressBar:
    """`verbose` True shows it at once, False never, and None after two seconds on a terminal or in a notebook."""

    def __init__(self, n_rounds: int, verbose: bool | None) -> None:
        delay = 0.0 if verbose else _QUIET_SECONDS if verbose is None and is_watched() else float("inf")
        self._n_rounds: int | None = n_rounds
        self._due, self._stage = time.monotonic() + delay, ""
        self._is_transient = not verbose
        self._display: Any = None
        self._task: Any = None
        self._cell: Any = None  # a notebook's output, which Rich could redraw only through ipywidgets
        self._next_frame = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._cell is not None:
            self._cell.update({"text/plain": ""} if self._is_transient else self._display, raw=self._is_transient)
        elif self._display is not None:
            self._display.stop()

    def begin(self, stage: str, n_rounds: int | None) -> None:
        """Count afresh, for a stage of the fit that has this many rounds, if that is known."""
        self._stage, self._n_rounds = f"{stage}  ", n_rounds
        if self._display is not None:
            self._display.remove_task(self._task)
            self._task = self._display.add_task("", total=n_rounds)

    def update(self, n_done: int, scores: dict[str, float]) -> None:
        if time.monotonic() < self._due:
            return
        if self._display is None:
            self._start()
        text = "  ".join(f"{name.replace('_', ' ')} {score:.5g}" for name, score in scores.items())
        self._display.update(self._task, completed=n_done, description=self._stage + text)
        if self._cell is not None and time.monotonic() >= self._next_frame:
            self._next_frame = time.monotonic() + _SECONDS_BETWEEN_FRAMES
            self._cell.update(self._display)

    def _start(self) -> None:
        from rich import console, progress

        self._display = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "{task.description}",
            console=console.Console(stderr=True),
            transient=self._is_transient,
            redirect_stdout=False,
        )
        self._task = self._display.add_task("", total=self._n_rounds)
        if is_in_notebook():
            from IPython.display import display

            self._cell = display(self._display, display_id=True)
        else:
            self._display.start()
