"""The only two ways to compile: `kernel` for an entry point and `inline` for what it calls."""

import contextlib
import ctypes
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from llvmlite.binding import ffi
from numba import types
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from stagewise.runtime.cache import KernelCache
from stagewise.runtime.lazy import cached_property
from stagewise.runtime.lowering import numba_type
from stagewise.runtime.notice import announce_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: a result must not depend on the vector width, nor on whether the CPU fuses multiply and add.
_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False}


def inline(function: Function) -> Function:
    """Let kernels call `function`. It stays a plain function, so scalar maths also runs in Python."""
    options = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return register_jitable(**options)(function)


class _AnnouncedFunction(CFunc):
    def _compile_uncached(self) -> Any:
        announce_compiling(isinstance(self._cache, KernelCache))
        return super()._compile_uncached()


class kernel:
    """A function compiled on first use, for the one signature that its annotations give.

    Python calls it without the GIL, with a struct's `address` in place of the struct. Other kernels
    reach it through `address`, so a fit compiles only what it uses and nothing is compiled twice.
    """

    def __init__(self, function: Callable[..., Any], variant: object = "") -> None:
        """A closure gives a `variant` that tells it from the others of its name in the compile cache."""
        function.__qualname__ += f"_{variant}" * (variant != "")
        self.function = function
        self.__doc__ = function.__doc__

    @cached_property
    def _compiled(self) -> CFunc:
        return self._compile() if global_compiler_lock.is_locked() else _finish_despite_interrupts(self._compile)

    @global_compiler_lock
    def _compile(self) -> CFunc:
        if "_compiled" in vars(self):  # another thread did it while this one waited for the lock
            return self._compiled
        annotated = inspect.signature(self.function)
        arguments = [numba_type(parameter.annotation) for parameter in annotated.parameters.values()]
        compiled = _AnnouncedFunction(self.function, (arguments, numba_type(annotated.return_annotation)), {}, _OPTIONS)
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
            compiled._cache = KernelCache(self.function)
        compiled.compile()
        vars(self)["_compiled"] = compiled
        return compiled

    @property
    def address(self) -> int:
        return self._compiled.address

    @cached_property
    def call(self) -> Callable[..., Any]:
        signature = self._compiled._sig
        scalars = {types.void: None, types.int64: ctypes.c_int64, types.float64: ctypes.c_double}
        result, *arguments = (scalars.get(kind, ctypes.c_void_p) for kind in (signature.return_type, *signature.args))
        return ctypes.CFUNCTYPE(result, *arguments)(self.address)  # type: ignore[arg-type]


def _finish_despite_interrupts(work: Callable[[], CFunc]) -> CFunc:
    """Work on another thread. Ctrl-C then ends the wait at once, and never leaves Numba half way through."""
    pool = ThreadPoolExecutor(1, "stagewise-compiler")
    try:
        future = pool.submit(work)
    except RuntimeError:  # no thread is to be had
        return work()
    while not wait([future], 0.1).done:  # a wait without a limit misses a signal that came just before it
        pass
    pool.shutdown()
    return future.result()


# A child forked during a compilation would inherit these locks for ever, so a fork waits for them.
# Hooks run before a fork in reverse order, and the compiler's lock must be taken first.
if hasattr(os, "register_at_fork"):
    for _lock in (ffi.lib._lock._lock, global_compiler_lock._lock):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
