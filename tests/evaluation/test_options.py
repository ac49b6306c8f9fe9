"""An evaluation takes the design options of a run."""

import numpy as np
import pytest

import sigemd_dask as sd
from sigemd_dask.cli import main
from tests.support.method_data import run, simulate

DATA = simulate(cells=360, genes=150)
DATA.obs["total"] = np.ravel(DATA.X.sum(1)) * np.where(DATA.obs["kind"] == "b", 2, 1)
DATA.obs["tissue"] = np.where(np.arange(DATA.n_obs) < 240, "gut", "skin")


def calls(evaluation):
    return evaluation.overlap.groupby("method")["called"].first().to_dict()


@pytest.mark.parametrize(
    "options",
    [{"depth": "total"}, {"batch": "tissue", "covariates": ["age"]}, {"exclude": "c"}, {"reference": ["a", "c"]}],
    ids=str,
)
def test_each_method_calls_what_a_run_with_those_options_calls(options):
    options = options | {"groups": ["b"], "sample": None, "fdr": 0.5}
    found = sd.evaluate(DATA, "kind", methods=["sigemd", "mast"], protocols="overlap", **options)
    assert calls(found) == {name: run(DATA, method=name, **options).summary["called"][0] for name in found.methods}


def test_a_method_that_cannot_take_an_option_runs_without_it_and_so_do_simulations():
    options = {"protocols": ["overlap", "simulation"], "simulation": {"cells": 30, "genes": 200}, "repeats": 1}
    found = sd.evaluate(DATA, "kind", group="b", batch="tissue", methods=["mast", "wilcoxon"], **options)
    assert found.notes == ("'wilcoxon' cannot take batch, and ran without it.",)
    assert set(found.accuracy["method"]) == {"mast", "wilcoxon"}


def test_the_samples_are_those_that_a_run_would_take_in_the_largest_level(tmp_path, capsys):
    DATA.write_h5ad(tmp_path / "cells.h5ad")
    options = "--groupby kind --group b --reference a --within tissue --min-cells 5 --methods limma --protocols mock"
    assert main(["evaluate", str(tmp_path / "cells.h5ad"), *options.split(), "--repeats", "1"]) == 0
    shown = capsys.readouterr().out
    assert "'b' against 'a' in 'gut' (80 and 80 cells)" in shown
    assert "limma:sample=donor" in shown
    assert "mock, samples" in shown


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {"depth": "total"}, "'depth' can be used only with data"),
        ((DATA,), {"within": "tissue"}, "only with groups"),
        ((DATA, "kind"), {"pairwise": True}, "one comparison.*leave out pairwise. Choose"),
        ((DATA, "kind"), {"pairwise": False, "design": "~ age + kind"}, "leave out design. Choose"),
    ],
)
def test_options_that_cannot_apply_are_refused(arguments, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.evaluate(*arguments, **options)
