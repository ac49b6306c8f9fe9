"""Several outputs of one run, and the export of a saved result."""

import gzip
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

import sigemd_dask as sd
from sigemd_dask.cli import main
from sigemd_dask.limits import Limit
from sigemd_dask.methods import METHODS
from sigemd_dask.results import output
from sigemd_dask.results import workbook as workbooks
from sigemd_dask.results.saving import reading
from tests.support.method_data import simulate
from tests.support.result_data import chain_network, run, study

GENES = ["SEPT7", "=1+1", "007", "http://a.org/b", "<r><t>x</t></r>", "{=A1}", "\u03b3 & <b>"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, cells = tmp_path_factory.mktemp("written"), study(cells_each=30, genes=20)
    cells.var_names = [*GENES, *cells.var_names[len(GENES) :]]
    names = ("x.sigemd", "x.tsv", "x.tsv.gz", "x.csv", "x.CSV.gz", "x.xlsx", "x.parquet")
    return folder, run(cells, method="wilcoxon", out=[folder / name for name in names])


def test_one_run_writes_every_file(written):
    folder, result = written
    assert len(list(folder.iterdir())) == 7
    pd.testing.assert_frame_equal(sd.load(folder / "x.sigemd").table, result.table)
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "x.parquet"), result.table)
    assert gzip.decompress((folder / "x.tsv.gz").read_bytes()) == (folder / "x.tsv").read_bytes()
    assert gzip.decompress((folder / "x.CSV.gz").read_bytes()) == (folder / "x.csv").read_bytes()
    assert "'=1+1" in set(pd.read_csv(folder / "x.tsv.gz", sep="\t")["gene"])


def test_in_a_workbook_text_is_text_and_numbers_are_numbers(written):
    folder, result = written
    workbook = openpyxl.load_workbook(folder / "x.xlsx")
    columns = {header.value: cells for header, *cells in workbook["table"].columns}
    assert list(columns) == list(result.table) == [cell.value for cell in workbook["columns"]["A"][1:]]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in columns["gene"]] == [
        (gene, "s", None) for gene in result.table["gene"]
    ]
    np.testing.assert_allclose([cell.value for cell in columns["pvalue"]], result.table["pvalue"], rtol=1e-15)
    assert [(cell.value, cell.data_type) for cell in columns["significant"]] == [
        (called, "b") for called in result.table["significant"]
    ]


def test_a_workbook_holds_awkward_values_in_their_places_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "ROWS_AT_ONCE", 2)
    texts = [" a\n", "bell\a\r", "_x0041_x0042_", None, "</t>&amp;"]
    frame = pd.DataFrame({"text": texts, "real": [1e-300, np.nan, -np.inf, 0.1 + 0.2, -2e22], "whole": range(5)})
    workbooks.write_workbook({"one": [frame[:3], frame[:0], frame[3:]]}, tmp_path / "x.xlsx")
    names, *rows = openpyxl.load_workbook(tmp_path / "x.xlsx")["one"].values
    found, real, whole = zip(*rows, strict=True)
    assert names == tuple(frame)
    assert [text and unescape(text) for text in found] == texts
    assert (real, whole) == ((1e-300, None, "-inf", 0.1 + 0.2, -2e22), (0, 1, 2, 3, 4))


def cells_of(values, folder):
    """A column as it is read back from a workbook, and with the escapes still in it."""
    workbooks.write_workbook({"one": [pd.DataFrame({0: values, "row": range(len(values))})]}, folder / "x.xlsx")
    with closing(openpyxl.load_workbook(folder / "x.xlsx", read_only=True)) as workbook:
        assert workbook["one"].calculate_dimension() == f"A1:B{len(values) + 1}"
        return [row[0] for row in workbook["one"].values][1:]


@given(st.lists(st.lists(st.sampled_from(["_", "_x0041", "x005F", "\0", "\r", " ", "\uffff", "=", "<"]), min_size=1)))
def test_any_text_comes_back_from_a_workbook(tmp_path_factory, parts):
    texts = ["_x0041\0", *map("".join, parts)]
    assert list(map(unescape, cells_of(texts, tmp_path_factory.mktemp("texts")))) == texts


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["lane_x1234"], ["lane_x1234"]),  # pandas would show a needless escape.
        (["\U0001f9ec" * 20_000, "a" * 40_000], ["\U0001f9ec" * 16_383, "a" * 32_767]),
        (pd.arrays.FloatingArray(np.array([np.nan, np.inf, 1, 2]), np.arange(4) == 3), [None, "inf", 1, None]),
        (pd.cut([1, 5], [0, 2]), ["(0, 2]", None]),
        (pd.to_timedelta([1], "D"), ["1 days 00:00:00"]),
        ([10**30, b"\xff", None], [str(10**30), r"b'\xff'", None]),
        ([None], [None]),
        ([np.nan], [None]),
    ],
    ids=["no escape", "long", "not finite", "intervals", "durations", "objects", "none", "nan"],
)
def test_a_workbook_holds_only_what_its_format_allows(tmp_path, values, expected):
    assert cells_of(values, tmp_path) == expected


def test_a_workbook_holds_columns_that_the_user_added(tmp_path):
    result = run(study(cells_each=30, genes=20), method="wilcoxon")
    others = [None] * (len(result.table) - 2)
    result.table["note"], result.table["pathways"] = ["=known", 7, *others], [["a", "b"], ["c"], *others]
    result.export(tmp_path / "x.xlsx")
    _, *rows = openpyxl.load_workbook(tmp_path / "x.xlsx")["table"].values
    assert [row[-2:] for row in rows[:3]] == [("=known", "['a', 'b']"), ("7", "['c']"), (None, None)]


def test_the_command_exports_the_called_genes_and_explains_the_columns(written, tmp_path, capsys, monkeypatch):
    folder, result = written
    monkeypatch.setattr(reading, "ROWS_AT_ONCE", 1)
    assert main(["table", str(folder / "x.sigemd"), str(tmp_path / "called.parquet"), "--called"]) == 0
    called = result.table.query("significant").reset_index(drop=True)
    assert 0 < len(called) < len(result.table)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "called.parquet"), called)
    assert "Benjamini-Hochberg" in capsys.readouterr().out
    assert main(["table", str(folder / "x.sigemd"), str(tmp_path / "called.parquet")]) == 2
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "read"), [("x.csv.gz", pd.read_csv), ("x.parquet", pd.read_parquet), ("x.xlsx", pd.read_excel)]
)
def test_with_no_called_gene_the_columns_are_still_written(tmp_path, name, read):
    result = run(study(cells_each=5, genes=10), method="wilcoxon", fdr=1e-12)
    result.export(tmp_path / name, called=True)
    assert read(tmp_path / name).shape == (0, result.table.shape[1])


def test_the_command_takes_out_several_times(tmp_path):
    study(cells_each=10, genes=10).write_h5ad(tmp_path / "cells.h5ad")
    outs = ["--out", str(tmp_path / "a.csv"), "--out", str(tmp_path / "b.sigemd")]
    assert main(["run", *outs, str(tmp_path / "cells.h5ad"), "--groupby", "kind", "--method", "wilcoxon"]) == 0
    assert len(pd.read_csv(tmp_path / "a.csv")) == len(sd.load(tmp_path / "b.sigemd").table) == 30


def test_outputs_that_cannot_all_be_written_are_refused_before_any_is(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "WORKBOOK_ROWS", Limit(100, "rows"))
    for second, message in (("a.csv", "twice"), ("b.xls", "ends in one of"), ("b.xlsx", "180 rows.*--called")):
        with pytest.raises(sd.InputError, match=message):
            sd.plan(study(), "kind", method="wilcoxon", out=[tmp_path / "a.csv", tmp_path / second])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", METHODS)
def test_every_column_of_every_method_has_a_meaning(method):
    options = {"bootstraps": 10} if method in ("rots", "scde") else {}
    data = simulate(cells=30, genes=40, level=8)
    legend = run(data, method=method, groups=["b"], network=chain_network(), **options).legend
    assert legend.loc[legend["meaning"] == "", "column"].tolist() == []
