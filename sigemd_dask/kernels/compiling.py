"""How kernels are compiled.

They are serial and release the GIL: dask supplies the threads, and numba's own would abort or oversubscribe
inside them.
"""

from numba import njit

kernel = njit(nogil=True, cache=True, error_model="numpy")

# For kernels that only other kernels call: no Python wrapper to compile, and the caller's cache holds them.
inner_kernel = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)

# An inner kernel that allocates nothing, so it can skip the reference counts that would dominate a short call.
# Its sums may be reordered, which lets them vectorise; infinities keep their meaning.
lean_kernel = njit(
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
    fastmath={"reassoc", "contract", "nsz"},
)
