"""The recurrence of a distribution's orthogonal polynomials, from which Gauss's quadrature rule follows."""

import math

import numpy as np

from sigemd_dask.kernels.compiling import lean_entry


def jacobi_matrix(values: np.ndarray, roots: np.ndarray, size: int) -> np.ndarray:
    """The lower half of Q' diag(values) Q, for orthonormal Q from `roots`, the roots of the values' probabilities."""
    basis, jacobi = np.zeros((size + 1, len(values))), np.zeros((size + 1, size))
    basis[0] = roots
    _lanczos(values, basis, jacobi)
    return jacobi[:size]


@lean_entry
def _lanczos(values: np.ndarray, basis: np.ndarray, jacobi: np.ndarray) -> None:
    for k in range(jacobi.shape[1]):
        vector = basis[k + 1]
        for index in range(len(values)):
            vector[index] = values[index] * basis[k, index]
        # Against the last two vectors, and then all again: outlying cells soon spoil the three-term recurrence.
        for step in range(min(k + 1, 2) + k + 1):
            earlier = k - step if step < min(k + 1, 2) else step - min(k + 1, 2)
            overlap = 0.0
            for index in range(len(values)):
                overlap += vector[index] * basis[earlier, index]
            for index in range(len(values)):
                vector[index] -= overlap * basis[earlier, index]
            jacobi[k, k] += overlap if earlier == k else 0.0
        square = 0.0
        for index in range(len(values)):
            square += vector[index] * vector[index]
        jacobi[k + 1, k] = math.sqrt(square)
        for index in range(len(values)):
            vector[index] /= jacobi[k + 1, k]
