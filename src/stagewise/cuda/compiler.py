"""Compiling for the card: `card_kernel` for an entry point and `on_card` for what it calls.

Numba types and lowers these functions exactly as it does the CPU's, and LLVM then emits PTX instead of
machine code. So structs, spans and every `inline` function serve both, and compiling needs no card.
No operation is marked as fast, so PTX rounds each one by itself, as the CPU does.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import config, types
from numba.core import compiler
from numba.core.caching import FunctionCache
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from stagewise.cuda.primitives import DEFINITIONS
from stagewise.runtime.cache import sources_digest
from stagewise.runtime.files import write_atomically
from stagewise.runtime.jit import Function
from stagewise.runtime.lazy import cached_property
from stagewise.runtime.lowering import POINTER, numba_type

OLDEST_CARD = (7, 5)  # the driver translates this PTX for any later card
_MOST_REGISTERS = 64  # for each thread, so that a processor runs 1,024 at once
_TRIPLE = "nvptx64-nvidia-cuda"


class _Unoptimised(CPUCodeLibrary):
    """Collects and links IR, and leaves it untouched by the CPU's passes."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _refuse_copied_calls(function: Callable[..., Any]) -> None:
    """CPython copies a function's short last statement into both arms of the branch before it.

    Threads that took different arms would wait at different barriers, and hang the card.
    """
    calls = [each.positions for each in dis.get_instructions(function) if each.opname == "CALL"]
    if len(set(calls)) < len(calls):
        raise TypeError(f"Python copied a call in {function.__qualname__}. Move it away from the branch.")


@functools.cache
def _lower(function: Callable[..., Any], arguments: tuple[types.Type, ...]) -> Any:
    if function.__module__.startswith(__package__):  # no other code waits for a barrier
        _refuse_copied_calls(function)
    flags, context = compiler.Flags(), cpu_target.target_context
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model, flags.nrt = "numpy", False
    library = _Unoptimised(context.codegen(), function.__name__)
    return compiler.compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)


@functools.cache
def on_card(function: Function) -> Function:
    """Let card kernels call `function`."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return _lower(function, tuple(map(types.unliteral, arguments))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        lowered = _lower(function, signature.args)
        context.add_linking_libs([lowered.library])
        return context.call_internal(builder, lowered.fndesc, signature, arguments)

    infer_global(function, types.Function(Template))
    return function


class CardKernel:
    """A function of one struct, which every thread of a launch runs. The struct travels by value."""

    def __init__(
        self, function: Callable[[Any], None], block_threads: int, variant: str = "", registers: int = _MOST_REGISTERS
    ) -> None:
        """A closure gives a `variant` that tells it from the others of its name in the compile cache."""
        self._function, self.block_threads, self._registers = function, block_threads, registers
        [parameter] = inspect.signature(function).parameters.values()
        self._struct = parameter.annotation
        self.name = f"{function.__name__}_{variant}".rstrip("_")

    @cached_property
    def ptx(self) -> bytes:
        try:
            path = Path(FunctionCache(self._function).cache_path, f"{self.name}.ptx")
        except RuntimeError:  # no folder is writable: compile in every process
            return self.compile().encode()
        with contextlib.suppress(OSError):
            seal, _, ptx = path.read_bytes().partition(b"\n")
            if seal == _seal(ptx):
                return ptx
        ptx = self.compile().encode()
        with contextlib.suppress(OSError):  # a full disk costs a later compilation, not this fit
            write_atomically(path, _seal(ptx) + b"\n" + ptx)
        return ptx

    @global_compiler_lock
    def compile(self) -> str:
        machine = _machine()
        module = _for_card(str(self.lowered()))
        module.link_in(_for_card(DEFINITIONS))
        for each in (*module.functions, *module.global_variables):
            if each.name != self.name and not each.is_declaration:
                each.linkage = "internal"
        # Otherwise LLVM may copy calls as CPython does.
        for function in module.functions:
            if not function.is_declaration:
                function.add_function_attribute("convergent")
        tuning = llvm.create_pipeline_tuning_options(3)
        tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_assembly(module)

    @global_compiler_lock
    def lowered(self) -> llvm.ModuleRef:
        """The entry point and all that it calls, short of the primitives' definitions."""
        context, job = cpu_target.target_context, numba_type(self._struct)
        lowered = _lower(self._function, (job,))
        module = context.create_module(self.name)
        builder = ir.IRBuilder(
            ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), self.name).append_basic_block()
        )
        callee = context.declare_function(module, lowered.fndesc)
        context.call_conv.call_function(builder, callee, types.void, [job], builder.function.args)
        builder.ret_void()
        # llvmlite has no way to spell these attributes.
        header = (
            f"define ptx_kernel void @{self.name}(ptr byval([{self._struct.dtype.itemsize} x i8]) align 8 \\1) "
            f'"nvvm.maxntid"="{self.block_threads}" "nvvm.maxnreg"="{self._registers}"'
        )
        entry = llvm.parse_assembly(re.sub(r"define void @.*\(\S+ (%\S+)\)", header, str(module)))
        entry.link_in(lowered.library._get_module_for_linking(), preserve=True)
        return entry


def card_kernel(block_threads: int, registers: int = _MOST_REGISTERS) -> Callable[[Callable[[Any], None]], CardKernel]:
    """A kernel that mostly waits for memory asks for fewer `registers`, to have more threads waiting at once."""
    return functools.partial(CardKernel, block_threads=block_threads, registers=registers)


def _for_card(source: str) -> llvm.ModuleRef:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = _TRIPLE, str(_machine().target_data)
    return module


@functools.cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(_TRIPLE)
    except RuntimeError:
        raise RuntimeError('device="cuda" needs an llvmlite built with the NVPTX target, as its wheels are.') from None
    return target.create_target_machine(cpu="sm_{}{}".format(*OLDEST_CARD), features="+ptx78", opt=3)


def _seal(ptx: bytes) -> bytes:
    """A comment that fits only this code, whole, and compiled from the present sources."""
    return b"// " + hashlib.sha256(sources_digest() + bytes([bool(config.BOUNDSCHECK)]) + ptx).hexdigest().encode()
