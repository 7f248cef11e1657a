"""Machine code on disk. A cache that is stale, damaged or unwritable costs a compilation and nothing else."""

import contextlib
import functools
import hashlib
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from stagewise.runtime.files import write_atomically

_SEAL_BYTES = 32


class KernelCache(FunctionCache):
    """Numba's folders and encoding, with one sealed file for each kernel and CPU type.

    Numba writes an index and then the code, so another process may pair a new index with old code; and
    it hands damaged code to LLVM, which aborts.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        machine = repr((cpu_target.target_context.codegen().magic_tuple(), numba.config.BOUNDSCHECK))
        name = f"{self._impl.filename_base}.{hashlib.sha256(machine.encode()).hexdigest()[:8]}.nbc"
        self._path = Path(self._cache_path, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all of its NumPy support, which finished machine code does not need.
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        seal, code = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        return self._impl.rebuild(context, pickle.loads(code)) if seal == self._seal(code) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            code = dumps(self._impl.reduce(compiled))
            with contextlib.suppress(OSError):
                self._impl.locator.ensure_cache_path()
                write_atomically(self._path, self._seal(code) + code)

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(sources_digest() + self._path.name.encode() + code).digest()


@functools.cache
def sources_digest() -> bytes:
    """Of all that a kernel may take code or a struct's layout from; Numba looks only at the kernel's own file."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "runtime" or re.search(rb"stagewise\.runtime\.(jit|memory)|__version__ =", source):
            digest.update(source)
    return digest.digest()
