"""The report's table in a browser: its numbers, search, filters and exports."""

import io
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest

from tests.support.result_data import AWKWARD_LABELS, MARKUP_GENE, rows_of_comparison

pytestmark = pytest.mark.service
PAGE_ROWS = 25
KINDS = ["cells", "donors", "interaction", "limma", "version 1"]


def read(text, **options):
    labels = dict.fromkeys(["gene", "symbol", "group", "reference", "within"], str)
    return pd.read_csv(io.StringIO(text), float_precision="round_trip", dtype=labels, **options)


def assert_exact(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name].tolist(), expected[name].tolist(), name)


def assert_shown(page, heading, rows):
    if heading == "95% interval":
        ends = [[float(end) for end in text.split(" to ")] for text in page.column(heading)]
        np.testing.assert_allclose(ends, rows[["log2fc_lower", "log2fc_upper"]], rtol=0.05)
    elif heading.startswith("pct_"):
        once = [Decimal(100 * share).quantize(Decimal("0.1"), ROUND_HALF_UP) for share in rows[heading]]
        assert [Decimal(text.removesuffix("%")) for text in page.column(heading)] == once
    elif rows[heading].dtype == bool:
        assert page.column(heading) == np.where(rows[heading], "yes", "no").tolist()
    elif pd.api.types.is_numeric_dtype(rows[heading]):
        has_two_digits = heading.endswith(("pvalue", "padj")) | (rows[heading].abs() < 0.001)
        close = np.isclose(page.numbers(heading), rows[heading], np.where(has_two_digits, 0.05, 0.005), 0, True)
        assert close.all(), heading
    else:
        assert page.column(heading) == rows[heading].tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_every_column_is_shown_explained_and_downloaded_as_it_was_saved(open_report, kind):
    number = 0 if kind == "interaction" else 1
    page, result = open_report(kind, f"comparison={number}")
    rows, seen = rows_of_comparison(result, number), set()
    assert page.column("gene") == rows["symbol" if "symbol" in rows else "gene"][:PAGE_ROWS].tolist()
    for choice in page.each("#columns option", "one.value"):
        page.choose("#columns", choice)
        for heading in page.texts("#genes th")[1:]:
            assert_shown(page, heading, rows[:PAGE_ROWS])
            seen |= {"log2fc_lower", "log2fc_upper"} if heading == "95% interval" else {heading}
    assert seen == set(rows) - {"gene", "symbol", "group", "reference", "within"}
    assert page.texts("#legend dt") == list(rows)
    assert page.texts("#legend dd") == result.legend["meaning"].tolist()
    assert all(page.texts("#legend dd"))
    assert_exact(read(page.download("#download").read_text("utf-8-sig")), rows)


def test_the_interval_is_shown_first_and_emd_is_spelled_out(open_report):
    page, _ = open_report("cells")
    assert {"95% interval", "emd"} <= set(page.texts("#genes th"))
    assert "95% interval" in page.text("#gene-facts")
    for place in ("#gene-facts", "#legend", "#cumulative"):
        assert "earth mover's distance" in page.text(place)
    page.click("#to-legend")
    assert page.is_in_view("#legend-title")


def test_the_filters_agree_with_the_counts_and_choose_what_is_copied(open_report):
    page, result = open_report("cells")
    rows = rows_of_comparison(result, 0)
    called, in_shape = rows["significant"], rows["change"] == "shape"
    kept = {"called": called, "up": called & (rows["log2fc"] > 0), "down": called & (rows["log2fc"] < 0)}
    assert page.rows("#comparisons")[0][3:6] == [str(result.summary[name][0]) for name in kept]
    kept["shape"] = in_shape
    assert page.rows("#comparisons")[0][3:7] == [str(chosen.sum()) for chosen in kept.values()]
    for name, chosen in (kept | {"reshaped": rows["shape_padj"] <= 0.05}).items():
        page.choose("#show", name)
        assert page.column("gene") == rows["gene"][chosen][:PAGE_ROWS].tolist() != []
    page.choose("#comparison", -1)
    page.choose("#show", "called")
    called = result.table[result.table["significant"]]
    assert_exact(*(table.sort_values(["group", "pvalue"]) for table in (read(page.copied(), sep="\t"), called)))


def test_sorting_and_paging(open_report):
    page, result = open_report("cells")
    rows = rows_of_comparison(result, 0)
    page.click("#next")
    assert page.column("gene") == rows["gene"][PAGE_ROWS : 2 * PAGE_ROWS].tolist()
    for ascending in (False, True):
        page.click("#sort-log2fc")
        assert page.column("gene") == rows.sort_values("log2fc", ascending=ascending)["gene"][:PAGE_ROWS].tolist()
    page.click("#sort-gene")
    assert page.column("gene")[:6] == ["CD4", "CD44", "CD200", "g0", "g1", "g2"]


def test_the_search_puts_whole_names_first_and_names_the_absent(open_report):
    page, _ = open_report("cells")
    page.search("CD20")
    assert page.column("gene") == ["CD200"]
    assert "no gene named CD20." in page.text("#absent")
    assert page.text("#gene-title") == "No gene is open"

    page.search("cd4 g21,g22\nHLA A,B\nXIST")
    assert sorted(page.column("gene")[:4]) == ["CD4", "HLA A,B", "g21", "g22"]
    assert page.column("gene")[4:] == ["CD44"]
    assert "no gene named XIST." in page.text("#absent")
    page.click("#exact")
    assert "CD44" not in page.column("gene")

    page.search("g59")
    page.choose("#show", "called")
    assert (page.text("#count"), page.text("#absent")) == ("No gene matches.", "Not among the chosen rows: g59.")


def test_genes_that_share_a_name_keep_their_rows_and_get_no_distributions(open_report):
    page, result = open_report("cells", "search=twin")
    assert page.column("gene") == ["twin", "twin"]
    page.click("#genes tbody tr:nth-child(2) button")
    page.driver.refresh()
    second = rows_of_comparison(result, 0).query("gene == 'twin'")["log2fc"].iloc[1]
    assert float(page.settled().text("#gene-facts").split()[1]) == pytest.approx(second, rel=0.05)
    assert "lacks this gene's distributions" in page.text("#gene-charts")


def test_users_text_stays_text_on_the_page_and_in_a_spreadsheet(open_report, tmp_path):
    page, result = open_report("hostile", "comparison=-1&search=</script><b>g5</b>")
    assert page.column("gene") == [MARKUP_GENE] * 3
    assert sorted(page.column("comparison")) == sorted(f"{label} against rest" for label in AWKWARD_LABELS)
    assert page.texts("img, b") == []

    page.search("")
    result.export(tmp_path / "own.csv")
    own = read((tmp_path / "own.csv").read_text("utf-8")).sort_values(["group", "gene"])
    assert {"'=HYPERLINK(1)", '\'@a,"b"\tc', "-5"} <= set(own["gene"])
    for found in (read(page.download("#download").read_text("utf-8-sig")), read(page.copied(), sep="\t")):
        assert_exact(found.sort_values(["group", "gene"]), own)


def test_pvalues_of_zero_are_shown_and_drawn(open_report):
    page, _ = open_report("published")
    assert page.column("pvalue")[0] == page.column("padj")[0] == "0"
    assert page.each("#overview figure", "one.id") == ["volcano", "shapes", "pvalues"]
    assert "NaN" not in page.find("#overview").get_attribute("innerHTML")
