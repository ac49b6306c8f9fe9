"""The order of a comparison's genes and their correction, against NumPy and SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import false_discovery_control

from sigemd_dask.methods.common.correction import benjamini_hochberg
from sigemd_dask.methods.common.ordering import sortable, stable_order

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=12)
NEARLY_EQUAL = st.integers(0, 40).map(lambda steps: 0.01 + steps * np.spacing(0.01))


@given(arrays(float, SHAPES, elements=NEARLY_EQUAL | st.floats(0) | st.sampled_from([np.nan, -0.0])))
def test_the_descending_order_is_that_of_a_stable_sort(values):
    expected = np.argsort(-values, kind="stable") + np.arange(len(values))[:, None] * values.shape[1]
    np.testing.assert_array_equal(stable_order(~sortable(values)), expected)


@given(st.data(), arrays(float, SHAPES, elements=NEARLY_EQUAL | st.floats(0, 1, allow_subnormal=False)))
def test_the_correction_is_scipys_among_the_tested_genes(data, pvalues):
    tested, expected = data.draw(arrays(bool, pvalues.shape)), np.ones(pvalues.shape)
    for row, counted in enumerate(tested):
        expected[row, counted] = false_discovery_control(pvalues[row, counted])
    np.testing.assert_allclose(benjamini_hochberg(pvalues, tested), expected, rtol=1e-15)
