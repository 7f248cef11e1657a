"""Arrays that are kept in a temporary file, and take memory only while they are read."""

import math
import mmap
import tempfile
from typing import NamedTuple, Self

import numpy as np

_ALIGNMENT = 1 << 21  # a huge page, so that no two arrays share one
_SLACK = 1 << 12  # kernels may read a little past an array's end


class Spilled(NamedTuple):
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]


class SpillFile:
    """The file has no name, so the system removes it however the process ends.

    Writing makes the next read map the file anew, and `release` reaches only the arrays of the latest mapping.
    """

    def __init__(self) -> None:
        self._file, self._length = tempfile.TemporaryFile(prefix="stagewise-"), 0  # noqa: SIM115
        self._mapping: mmap.mmap | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self._mapping = None

    def write(self, array: np.ndarray) -> Spilled:
        step = _ALIGNMENT if array.nbytes > 8 * _ALIGNMENT else _SLACK
        start = -(-self._length // step) * step
        try:  # through the file, since a full disk under a mapping would kill the process
            self._file.seek(start)
            self._file.writelines([array.reshape(-1).data, bytes(_SLACK)])
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}: the codes beyond memory_budget do not fit in {tempfile.gettempdir()}. "
                "Set TMPDIR to a folder with more room",
            ) from None
        self._length = self._file.tell()
        return Spilled(start, array.dtype, array.shape)

    def read(self, spilled: Spilled) -> np.ndarray:
        if self._mapping is None or len(self._mapping) < self._length:
            self._mapping = mmap.mmap(self._file.fileno(), self._length, access=mmap.ACCESS_READ)
        values = np.frombuffer(self._mapping, spilled.dtype, math.prod(spilled.shape), spilled.start)
        return values.reshape(spilled.shape)

    def release(self) -> None:
        """Let go of the pages that have been read. They stay in the system's cache for as long as it has room."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process by itself
            self._mapping.madvise(mmap.MADV_DONTNEED)
