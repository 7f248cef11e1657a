"""Several arrays that go to the card in one copy."""

from typing import Any

import numpy as np

from stagewise.cuda.driver import Card
from stagewise.runtime.memory import CACHE_LINE, Elsewhere


class Parcel:
    """Named arrays, each given as a length and a dtype, that lie alike in pinned host memory and on the card."""

    def __init__(self, card: Card, **shapes: tuple[int, Any]) -> None:
        sizes = [length * np.dtype(dtype).itemsize for length, dtype in shapes.values()]
        starts = np.cumsum([0, *(size + -size % CACHE_LINE for size in sizes)]).tolist()
        self._card, self._packed = card, card.pinned(starts[-1], np.uint8)
        self._address = card.empty(starts[-1], np.uint8).address
        self.here: dict[str, np.ndarray] = {}
        self.there: dict[str, Elsewhere] = {}
        for (name, (_, dtype)), start, size in zip(shapes.items(), starts, sizes, strict=False):
            self.here[name] = self._packed[start : start + size].view(dtype)
            self.there[name] = Elsewhere(self._address + start, np.dtype(dtype), size)

    def send(self) -> None:
        """Queue the copy. The host's arrays must not change until the card has been waited for."""
        self._card.send(self._packed, self._address)
