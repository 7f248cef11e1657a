"""Telling whether two things are the same, without keeping one of them."""

import hashlib
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """Of arrays, and of other values as they print."""
    found = hashlib.sha256()
    for part in parts:
        found.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return found.hexdigest()
