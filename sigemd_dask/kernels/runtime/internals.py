"""What this folder uses of numba beyond its public interface, so that a release without it gives one clear error."""

from pkgutil import resolve_name

import numba

from sigemd_dask.errors import InputError

TESTED_NUMBA = "0.68"
_NEEDED = (
    # ahead.py
    "numba.core.targetconfig:ConfigStack.top_or_none",
    # caching.py
    "numba.core.caching:FunctionCache._index_key",
    "numba.core.caching:FunctionCache.save_overload",
    "numba.core.caching:IndexDataCacheFile.flush",
    "numba.core.caching:CacheImpl.filename_base",
    "numba.core.caching:CompileResultCacheImpl._locator_classes",
    "numba.core.caching:FunctionCache._impl_class",
    "numba.core.caching:InTreeCacheLocator.get_cache_path",
    "numba.core.caching:UserProvidedCacheLocator.get_cache_path",
    "numba.core.serialize:dumps",
    # calls.py
    "numba.core.types.functions:BaseFunction.get_call_type",
    "numba.core.types.functions:BaseFunction.get_impl_key",
    "numba.cpython.builtins:do_minmax",
    # pipelines.py
    "numba.core.base:BaseContext.insert_user_function",
    "numba.core.codegen:JITCodeLibrary._finalize_final_module",
    "numba.core.codegen:JITCodeLibrary._finalized",
    "numba.core.codegen:JITCodeLibrary._optimize_final_module",
    "numba.core.codegen:JITCodeLibrary._optimize_functions",
    "numba.core.codegen:JITCPUCodegen.set_env",
    "numba.core.compiler:CompileResult._find_referenced_environments",
    "numba.core.compiler:Compiler.compile_extra",
    "numba.core.compiler:Flags._values",
    "numba.core.compiler:Flags.no_compile",
    # signatures.py
    "numba.np.numpy_support:as_dtype",
    # compiling.py
    "numba.core.cpu:CPUTargetOptions._nrt",
    "numba.core.cpu:CPUTargetOptions.forceinline",
    "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
    "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
    "numba.core.cgutils:get_or_insert_function",
    "numba.core.cgutils:int32_t",
    "numba.core.cgutils:voidptr_t",
    # lanes.py
    "numba.core.base:BaseContext.make_array",
    "numba.core.base:BaseContext.populate_array",
    "numba.core.cgutils:unpack_tuple",
    "numba.core.typeconv:Conversion.safe",
    "numba.extending:models.PrimitiveModel",
    "numba.extending:models.RecordModel",
    "llvmlite.ir:VectorType",
)


def require_internals() -> None:
    for name in _NEEDED:
        try:
            resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise _unsupported(name) from error


def replace_private(owner: object, name: str, value: object) -> None:
    """To set an attribute that numba has since renamed would fail silently, and leave stale code in use."""
    if not hasattr(owner, name):
        raise _unsupported(f"{type(owner).__name__}.{name}")
    setattr(owner, name, value)


def _unsupported(name: str) -> InputError:
    return InputError(
        f"numba {numba.__version__} lacks {name}, which sigemd-dask needs. Upgrade sigemd-dask, or install the "
        f'numba that it was tested with: pip install "numba=={TESTED_NUMBA}.*"'
    )
