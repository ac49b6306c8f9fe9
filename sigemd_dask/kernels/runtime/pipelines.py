"""numba's compiler, without the work that it would do twice.

numba optimises every function and turns it into machine code, and then does both again inside each caller. Here an
inner kernel stays as plain LLVM code, and only the kernel that Python calls is optimised, once, with all that it calls.
That takes a third off the time of compiling, and the kernels are as fast.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags

from sigemd_dask.kernels.runtime.calls import quick_typing
from sigemd_dask.kernels.runtime.notices import report_compiling

_WRAPPER_PREFIX = "_ZN7cpython"  # of the function that unpacks Python's arguments
_DEFAULT_FLAGS = Flags().values()


class _QuickFlags(Flags):
    def values(self) -> dict[str, Any]:
        """numba compares flags at every call of a function such as `min`, and would look up each of them in turn."""
        return _DEFAULT_FLAGS | self._values


class _EntryLibrary(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):  # It is long, and runs once for each call.
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module include those over each function."""
        module.data_layout = str(self.codegen.target_data)


class _ShortLoopsLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        """An unrolled loop is two loops, and the processor would guess wrong at the end of each."""
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_unrolling = options.loop_vectorization = False
        builder = llvm.create_pass_builder(self.codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _InnerLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects, most of which last. The collector would search them again and again."""
    if not gc.isenabled():
        yield
        return
    gc.collect(1)  # The program's own recent garbage, which may hold large arrays, must not wait with them.
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # What the program froze must stay frozen.
            gc.freeze()
            gc.unfreeze()  # This puts them among the oldest objects, unsearched.
        gc.enable()


class _KernelCompiler(Compiler):
    def _compile_into(self, library: JITCodeLibrary, function: Callable[..., Any]) -> Any:
        report_compiling(function.__module__, is_new_function=True)
        self.state.library, self.state.flags = library, _QuickFlags(self.state.flags)
        with quick_typing():
            return super().compile_extra(function)


class EntryCompiler(_KernelCompiler):
    """For a kernel that Python calls."""

    library_class = _EntryLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        with _collector_paused():
            compiled = self._compile_into(library, function)
        # `print` needs these, and numba sets them only for functions with machine code of their own.
        for environment in compiled._find_referenced_environments():
            library.codegen.set_env(environment.env_name, environment)
        return compiled


class ShortLoopsCompiler(EntryCompiler):
    library_class = _ShortLoopsLibrary


class InnerCompiler(_KernelCompiler):
    """For a kernel that only other kernels call."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context, self.state.flags.no_compile = self.state.targetctx, True
        compiled = self._compile_into(_InnerLibrary(context.codegen(), function.__qualname__), function)
        # A caller finds this code by its entry point, which must be a built-in function that no other kernel has.
        compiled = compiled._replace(entry_point=[].clear)
        context.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        return compiled
