"""How kernels are compiled.

They are serial and release the GIL: dask supplies the threads, and numba's own would abort or oversubscribe
inside them. None uses fastmath, with which a table's last digits would depend on whether the code came from
the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from sigemd_dask.errors import InputError
from sigemd_dask.kernels.runtime.caching import KernelCache
from sigemd_dask.kernels.runtime.internals import replace_private
from sigemd_dask.kernels.runtime.pipelines import EntryCompiler, InnerCompiler, ShortLoopsCompiler

_compile = partial(njit, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: Callable[..., Any], pipeline: type = EntryCompiler, **options: Any) -> Any:
    """A kernel that Python calls. numba caches it beside its source, or else in the user's cache folder."""
    if config.DISABLE_JIT:
        return _refuse_to_interpret
    compiled = _compile(nogil=True, pipeline_class=pipeline, **options)(function)
    replace_private(compiled, "_cache", KernelCache(function))
    return compiled


def _refuse_to_interpret(*arguments: Any, **options: Any) -> NoReturn:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but the kernels use vector instructions and run only when compiled. "
        "Unset it, and start Python again."
    )


# For kernels that only other kernels call: no Python wrapper to compile, and the caller's cache holds them.
inner_kernel = _compile(no_cpython_wrapper=True, pipeline_class=InnerCompiler)

# An inner kernel that allocates nothing, so it can skip the reference counts that would dominate a short call.
lean_kernel = _compile(no_cpython_wrapper=True, pipeline_class=InnerCompiler, _nrt=False)

# A lean kernel that is copied into each caller, since a call would take about as long as its work.
inlined_kernel = _compile(no_cpython_wrapper=True, pipeline_class=InnerCompiler, _nrt=False, forceinline=True)

# A kernel that Python calls and that allocates nothing. Only it may take an array that a lean kernel returns,
# since any other would release a reference that was never counted.
lean_entry = partial(kernel, _nrt=False)

# The same for a kernel that works on bundles of genes. Its loops are short, and hold vectors already.
bundle_entry = partial(lean_entry, pipeline=ShortLoopsCompiler)


@intrinsic
def prefetch(typing: Any, array: types.Array, index: types.Integer) -> Any:
    """Ask for array[index] to be brought into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        operands = [builder.bitcast(item, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        for offset in range(0, context.get_abi_sizeof(item.type.pointee), 64):
            line = builder.gep(operands[0], [cgutils.int32_t(offset)])
            builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [line, *operands[1:]]
            )
        return context.get_dummy_value()

    return types.void(array, types.intp), generate
