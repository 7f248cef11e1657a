"""A checkpoint: the trees that each run of a fit has grown so far.

A fit is deterministic, so it resumes by starting again and taking trees from here in place of growing them. Whatever
else it had worked out, such as the recipe's choices or the best round, follows as it did the first time.
"""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from stagewise.boosting.sampling import Sample
from stagewise.data.binning import ColumnBins
from stagewise.model.file.envelope import ModelFileError, pack, reporting_damage, unpack
from stagewise.model.file.stored_trees import rounds_from_stored, trees_to_stored
from stagewise.runtime.files import write_atomically
from stagewise.trees.tree import Tree

Round = tuple[tuple[Tree, ...], list[float]]  # its trees, and the sums of the gradients that they were fitted to


class Repeater(Protocol):
    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]: ...
    def repeat(self, trees: tuple[Tree, ...]) -> None: ...


class Journal:
    def __init__(self, path: Path, seconds: float, fit: str) -> None:
        """`fit` tells this fit from any other that might have left the file."""
        self._path, self._seconds, self._fit, self._lock = path, seconds, fit, threading.Lock()
        self._runs: dict[str, list[Round]] = {}
        self._stored: dict[str, Any] = self._read() if path.exists() else {}
        self._write()  # a path that cannot be written fails now, and not hours in

    def _read(self) -> dict[str, Any]:
        try:
            stored = unpack(self._path.read_bytes())
        except ModelFileError:
            stored = None
        if not (isinstance(stored, dict) and stored.keys() == {"checkpoint", "runs"}):
            raise ValueError(f"{self._path} is not a whole checkpoint. Remove it, or give Checkpoint another path.")
        if stored["checkpoint"] != self._fit:
            raise self._of_another_fit()
        return stored["runs"]

    def _of_another_fit(self) -> ValueError:
        return ValueError(
            f"{self._path} is the checkpoint of a fit with other rows or settings, or of another release. "
            "Remove it to start afresh, or give Checkpoint another path."
        )

    def _write(self) -> None:
        for run, rounds in self._runs.items():
            if len(rounds) > self._stored.get(run, {}).get("n_rounds", 0):
                trees, sums = [tree for own, _ in rounds for tree in own], np.ravel([own for _, own in rounds])
                self._stored[run] = {"n_rounds": len(rounds), "trees": trees_to_stored(trees), "sums": sums}
        write_atomically(self._path, pack({"checkpoint": self._fit, "runs": self._stored}))
        self._due = time.monotonic() + self._seconds

    @contextlib.contextmanager
    def kept_until_done(self) -> Iterator[Self]:
        try:
            yield self
        except BaseException:
            with self._lock, contextlib.suppress(OSError):  # the first error matters more
                self._write()
            raise
        self._path.unlink(missing_ok=True)

    def open_run(self, run: str, bins: Sequence[ColumnBins], n_outputs: int) -> None:
        with self._lock, reporting_damage():
            if run not in self._runs and (stored := self._stored.get(run)):
                trees = rounds_from_stored(stored["trees"], bins, np.zeros(n_outputs))
                self._runs[run] = list(zip(trees, stored["sums"].reshape(len(trees), -1).tolist(), strict=True))
            self._runs.setdefault(run, [])

    def recall(self, run: str, index: int, sums: list[float]) -> tuple[Tree, ...] | None:
        if index >= len(self._runs[run]):
            return None
        trees, stored_sums = self._runs[run][index]
        if sums != stored_sums:
            raise self._of_another_fit()
        return trees

    def note(self, run: str, index: int, round: Round) -> None:
        with self._lock:
            if index == len(self._runs[run]):  # unless a run just like it got there first
                self._runs[run].append(round)
            if time.monotonic() >= self._due:
                self._write()


class JournalFitter:
    def __init__(self, fitter: Repeater, journal: Journal, run: str) -> None:
        self._fitter, self._journal, self._run, self._n_rounds = fitter, journal, run, 0

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        sums = [each for pair in sample.magnitudes for each in pair]
        if trees := self._journal.recall(self._run, self._n_rounds, sums):
            self._fitter.repeat(trees)
        else:
            trees = self._fitter.fit(key, sample, share)
            self._journal.note(self._run, self._n_rounds, (trees, sums))
        self._n_rounds += 1
        return trees
