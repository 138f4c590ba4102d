"""numba's compiler, without the work that kernels do not need.

By default numba optimises each function three times and generates its machine code, and then
repeats both in every caller. Here a called function stays unoptimised LLVM IR, and only the kernel
that Python calls is optimised, once, together with everything that it calls. Each further change
states how much longer compiling takes without it.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, override

from numba import types
from numba.core import cgutils, codegen, compiler, ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.cpython.builtins import do_minmax
from numba.extending import intrinsic
from numba.np import arrayobj

_make_stack_array = functools.cache(arrayobj.make_array)


class _Library(codegen.JITCodeLibrary):
    @override
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _CalleeLibrary(_Library):
    """Only holds IR for the libraries that link to it."""

    @override
    def _optimize_final_module(self) -> None:
        pass

    @override
    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    @override
    def _optimize_final_module(self) -> None:
        # With internal linkage, LLVM removes the array fields that a function never reads.
        for function in self._final_module.functions:
            if not (function.is_declaration or function.name.startswith("_ZN7cpython")):
                function.linkage = "internal"
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _ArrayFields:
    """The read-only fields of an array. numba would copy all of them to the stack (+10%)."""

    __slots__ = ("_array", "_array_type", "_builder", "_context")

    def __init__(self, array_type: Any, context: Any, builder: Any, array: Any) -> None:
        self._array_type, self._context = array_type, context
        self._builder, self._array = builder, array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # numba's own methods, which need an address
            stack_class = _make_stack_array(self._array_type)
            return getattr(stack_class(self._context, self._builder, self._array), name)
        model = self._context.data_model_manager[self._array_type]
        return model.get(self._builder, self._array, name)


def _make_array(array_type: Any) -> Callable[..., Any]:
    def create_fields(context: Any, builder: Any, value: Any = None, ref: Any = None) -> Any:
        if value is None:
            return _make_stack_array(array_type)(context, builder, ref=ref)
        return _ArrayFields(array_type, context, builder, value)

    return create_fields


def _define_extremum(comparison: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def select_extremum(typing: Any, *values: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = cgutils.unpack_tuple(builder, args[0])
            return do_minmax(context, builder, list(signature.args[0]), operands, comparison)

        return typing.unify_types(*values)(types.StarArgTuple.from_types(values)), generate_code

    return select_extremum


_EXTREMA = {"min": _define_extremum(operator.lt), "max": _define_extremum(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _ExtremumPass(FunctionPass):
    """Emits `min` and `max` of numbers inline. numba would compile a function for each (+15%)."""

    _name = "streampred_extremum"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    @override
    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                for callee in state.func_ir._definitions[call.func.name]:
                    is_builtin = isinstance(callee, ir.Global) and callee.value in (min, max)
                    if is_builtin and len(call.args) > 1:
                        callee.value = _EXTREMA[callee.value.__name__]
        return True


class KernelCompiler(compiler.CompilerBase):
    """Compiles a kernel or, with the option `no_cpython_wrapper`, a function that kernels call."""

    @override
    def _compile_core(self) -> Any:
        # numba's global lock keeps other threads from compiling while this is replaced.
        make_array, arrayobj.make_array = arrayobj.make_array, _make_array
        try:
            return super()._compile_core()  # type: ignore[no-untyped-call]
        finally:
            arrayobj.make_array = make_array

    @override
    def define_pipelines(self) -> list[Any]:
        state = self.state
        is_callee = state.flags.no_cpython_wrapper
        library_class = _CalleeLibrary if is_callee else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        if is_callee:  # whose entry point is only a key, by which callers find its library
            state.targetctx.get_executable = lambda *_: object()
        # Array expressions allocate, and few kernels have closures, so skip their passes (+7%).
        replacements: dict[type, list[type]] = {
            untyped_passes.WithLifting: [_ExtremumPass],
            typed_passes.NopythonRewrites: [],
        }
        if not any(hasattr(constant, "co_code") for constant in state.func_id.code.co_consts):
            replacements[untyped_passes.InlineClosureLikes] = []
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [
            (replacement, description)
            for default, description in pipeline.passes
            for replacement in replacements.get(default, [default])
        ]
        pipeline.finalize()
        return [pipeline]
