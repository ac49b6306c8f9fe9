"""The work over all cells is done in pieces, which must leave no trace."""

import pickle

import numpy as np
import pandas as pd
import pytest

from sigemd_dask.design import make_design
from sigemd_dask.io.cells import labels
from sigemd_dask.io.cells.labels import Factor, sum_by_code
from sigemd_dask.methods.sigemd.cells.slots import make_slots
from sigemd_dask.methods.sigemd.depth.measuring import _median
from sigemd_dask.methods.sigemd.depth.panels import _RowSums
from sigemd_dask.methods.sigemd.depth.profiles import STEP, DepthProfiles, steps_of
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups
from sigemd_dask.methods.sigemd.levels import CellCounts

CELLS = 1000


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(labels, "CELLS_IN_PIECE", 64)


def test_sums_by_code_leave_out_negative_codes():
    rng = np.random.default_rng(0)
    codes, values = rng.integers(-3, 5, CELLS), rng.random(CELLS)
    values[codes < 0] = np.nan
    assert sum_by_code(codes, 6).tolist() == [np.count_nonzero(codes == code) for code in range(6)]
    np.testing.assert_allclose(sum_by_code(codes, 6, values, 2), [(values[codes == c] ** 2).sum() for c in range(6)])


def test_a_uniform_factor_travels_without_its_codes():
    uniform, varied = Factor.uniform(10**6, 1, ("a", "b")), Factor(np.arange(2), ("a", "b"))
    assert len(pickle.dumps(uniform)) < 500
    for factor in (uniform, varied):
        codes, texts = pickle.loads(pickle.dumps(factor))
        assert np.array_equal(codes, factor.codes) and texts == factor.labels


@pytest.mark.parametrize("size", [1, 2, 3, 100, 101])
def test_the_median_is_numpys(size):
    values = np.random.default_rng(size).random(size)
    assert _median(values.copy()) == np.median(values)


def test_row_sums_follow_their_definitions():
    rng = np.random.default_rng(1)
    totals, used = rng.lognormal(8, 0.5, CELLS), rng.random(CELLS) < 0.8
    sums = totals[used]
    centre = np.average(np.log(sums), weights=sums)
    logs, found = np.log(sums) - centre, _RowSums.of(CellCounts(totals, used, False))
    expected = centre, len(sums), sums.sum(), (sums**2).sum(), ((sums * logs) ** 2).sum(), logs.mean()
    np.testing.assert_allclose(found[1:-1], expected, rtol=1e-10)
    assert np.array_equal(found.of_cell, np.where(used, totals, 0)) and not found.are_steady


@pytest.mark.parametrize("offsets", [[0, 0, 0, 0], [0.3, -0.02, 0, STEP]])
def test_a_slot_holds_the_cells_of_one_subgroup_and_step_before_and_after_the_move(offsets):
    rng = np.random.default_rng(2)
    groups, log_depth = pd.Series(rng.choice(list("abcd"), CELLS), name="group"), rng.normal(10, 0.5, CELLS)
    used = rng.random(CELLS) < 0.9
    subgroups = Subgroups.of(make_design(groups, selected=used, empty=np.zeros(CELLS, bool)))
    grid = make_slots(subgroups, log_depth, np.array(offsets, float))
    moved = log_depth - np.array(offsets)[subgroups.of_cell]
    kinds = np.column_stack([subgroups.of_cell, steps_of(log_depth), steps_of(moved)])[used]
    assert np.array_equal(grid.slot_of_cell[used], np.unique(kinds, axis=0, return_inverse=True)[1].ravel())
    assert (grid.slot_of_cell[~used] == -1).all()
    assert np.array_equal(grid.profiles.cells, DepthProfiles.of(subgroups, log_depth).cells)
