"""A fit's time limit."""

import math
import time


class Clock:
    """Starts when it is made. Without a limit no share of it is ever spent, so results do not depend on timing."""

    def __init__(self, limit: float | None = None) -> None:
        self._start, self._limit = time.monotonic(), limit or math.inf
        self.has_limit = limit is not None

    @property
    def spent(self) -> float:
        """The share of the limit that has passed."""
        return (time.monotonic() - self._start) / self._limit

    @property
    def is_up(self) -> bool:
        """Whether only the time to finish the model is left."""
        return self.spent >= 0.96
