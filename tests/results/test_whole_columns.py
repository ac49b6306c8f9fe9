"""Columns of text that are filled in runs, against pandas' own."""

import gc
import sys

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sigemd_dask.results.whole_columns import WholeColumns


def filled(labels, codes, shape, cut):
    columns = WholeColumns(shape, {"text": labels}, {})
    for run in (slice(cut, shape[0]), slice(0, cut)):
        columns.put(run, {"text": codes[run]})
    return columns.finish(map)["text"]


@given(st.data(), array_shapes(min_dims=2, max_dims=2, min_side=2), st.sampled_from([1, 3, 300]), st.booleans())
def test_each_row_has_the_label_of_its_code(data, shape, n_labels, by_comparison):
    labels = [f"é{number}" for number in range(n_labels)]
    codes = data.draw(arrays(int, (shape[0], 1) if by_comparison else shape, elements=st.integers(0, n_labels - 1)))
    expected = pd.Series([labels[code] for code in np.broadcast_to(codes, shape).flat], name="text")
    pd.testing.assert_series_equal(filled(labels, codes, shape, data.draw(st.integers(1, shape[0] - 1))), expected)


def test_a_column_gives_back_every_reference_to_its_labels():
    labels = [f"label {number}" for number in range(3)]
    before = list(map(sys.getrefcount, labels))
    column = filled(labels, np.array([[0, 1, 2, 0, 1, 2], [0, 2, 2, 2, 2, 2]]), (2, 6), 1)
    assert column.iloc[-1] == labels[2]
    del column
    gc.collect()
    assert list(map(sys.getrefcount, labels)) == before
