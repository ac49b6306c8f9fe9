"""How kernels are compiled.

They are serial and release the GIL: dask supplies the threads, and numba's own would abort or oversubscribe
inside them. None uses fastmath, with which a table's last digits would depend on the processor and on whether
the code came from the cache.
"""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. numba caches it beside its source, or else in the user's cache folder."""
    try:
        return njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # neither can be written, as in some containers
        return njit(nogil=True, error_model="numpy")(function)


# For kernels that only other kernels call: no Python wrapper to compile, and the caller's cache holds them.
inner_kernel = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)

# An inner kernel that allocates nothing, so it can skip the reference counts that would dominate a short call.
lean_kernel = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
