"""The only two ways to compile: `kernel` for an entry point and `inline` for what it calls."""

import contextlib
import ctypes
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from numba import config, types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from stagewise.runtime.lowering import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: a result must not depend on the vector width, nor on whether the CPU fuses multiply and add.
_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False}


def inline(function: Function) -> Function:
    """Let kernels call `function`. It stays a plain function, so scalar maths also runs in Python."""
    options = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return register_jitable(**options)(function)


class kernel:
    """A function compiled on first use, for the one signature that its annotations give.

    Python calls it without the GIL, with a struct's `address` in place of the struct. Other kernels
    reach it through `address`, so a fit compiles only what it uses and nothing is compiled twice.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    @functools.cached_property
    @global_compiler_lock
    def _compiled(self) -> CFunc:
        if "_compiled" in vars(self):  # another thread did it while this one waited for the lock
            return self._compiled
        annotated = inspect.signature(self._function)
        arguments = [numba_type(parameter.annotation) for parameter in annotated.parameters.values()]
        compiled = CFunc(self._function, (arguments, numba_type(annotated.return_annotation)), {}, _OPTIONS)
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
            compiled._cache = _KernelCache(self._function)
        compiled.compile()
        vars(self)["_compiled"] = compiled
        return compiled

    @property
    def address(self) -> int:
        return self._compiled.address

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        signature = self._compiled._sig
        scalars = {types.void: None, types.int64: ctypes.c_int64, types.float64: ctypes.c_double}
        result, *arguments = (scalars.get(kind, ctypes.c_void_p) for kind in (signature.return_type, *signature.args))
        return ctypes.CFUNCTYPE(result, *arguments)(self.address)  # type: ignore[arg-type]


class _KernelCache(FunctionCache):
    """Numba's disk cache, made stale by a change to any kernel source rather than to the kernel's own file.

    Each CPU type gets its own files. Two processes that write one file then write the same code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        machine = repr((cpu_target.target_context.codegen().magic_tuple(), config.BOUNDSCHECK))
        name = f"{self._impl.filename_base}.{hashlib.sha256(machine.encode()).hexdigest()[:8]}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, _sources_digest())

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return "the only entry"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all of its NumPy support, which finished machine code does not need.
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs a later compilation, not this fit
            self._save_overload(signature, compiled)


@functools.cache
def _sources_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "runtime" or b"stagewise.runtime.jit" in source:
            digest.update(source)
    return digest.hexdigest()
