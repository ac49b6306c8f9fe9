"""New labels for the cells, and subsets of cells and genes. None of them touches the matrix."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.errors import InputError, examples
from sigemd_dask.io.dataset import CellTable
from sigemd_dask.io.source import LazyCellTable, Source

_SYMBOL_COLUMNS = ("feature_name", "gene_symbols", "gene_symbol", "symbol", "gene_name", "gene_ids")


def match_names(table: pd.DataFrame, names: pd.Index) -> tuple[int, pd.Index]:
    """How many of the names a cell table holds, and its index or column that holds the most."""
    if table.shape[1] and table.index.astype(str).equals(pd.RangeIndex(len(table)).astype(str)):
        # Row numbers would match cells named 0, 1, 2... in whatever order the table lists them.
        first = pd.Index(table.iloc[:, 0]).astype(str)
        if first.is_unique and (first.isin(names).all() or names.isin(first).all()):
            return int(names.isin(first).sum()), first
    candidates = [table.index, *(table.iloc[:, position] for position in range(table.shape[1]))]
    best = (0, table.index.astype(str))
    for position, candidate in enumerate(candidates):
        # A column of measurements, or of a few labels, would match cells named 0, 1, 2... by chance.
        if position and (candidate.dtype.kind == "f" or candidate.nunique() < len(candidate) / 2):
            continue
        keys = pd.Index(candidate).astype(str)
        matches = int(names.isin(keys).sum())
        if matches > best[0]:
            best = (matches, keys)
        if matches == len(names) or (matches and candidate.dtype.kind in "iu"):
            break
    return best


def with_cell_table(source: Source, table: pd.DataFrame) -> Source:
    """Add the table's columns to the cells of the same name, in place of any that they had."""
    names = source.obs.names
    matches, keys = match_names(table, names)
    if not matches:
        raise InputError(
            f"No cell of the table given as obs is in the matrix. The table names {examples(keys[:3])}; the matrix "
            f"names {examples(names[:3])}. Give the cells the same names, in the table's first column or its index."
        )
    rows = np.arange(len(names)) if keys.equals(names) else _rows_by_name(table, keys, names)
    columns = {column: partial(source.obs.__getitem__, column) for column in source.obs.columns}
    for position, column in enumerate(table.columns):
        columns[str(column)] = partial(_take, table.iloc[:, position], rows)
    notes, unmatched = source.notes, names[rows < 0]
    if len(unmatched):
        notes += (
            f"{len(unmatched):,} of {len(names):,} cells are not in the table given as obs, and have none of its "
            f"labels: {examples(unmatched, 3)}.",
        )
    return replace(source, obs=LazyCellTable(len(names), partial(pd.Index, names), columns), notes=notes)


def _rows_by_name(table: pd.DataFrame, keys: pd.Index, names: pd.Index) -> np.ndarray:
    rows = np.flatnonzero(keys.isin(names))
    if keys[rows].has_duplicates:  # A row that is repeated whole is harmless.
        rows = rows[~table.iloc[rows].set_axis(keys[rows].rename(None)).reset_index(names="\0").duplicated().to_numpy()]
    for place, listed in (("the table given as obs", keys[rows]), ("the matrix", names[names.isin(keys)])):
        if listed.has_duplicates:
            raise InputError(
                f"Cells cannot be joined by name, because {place} repeats {examples(listed[listed.duplicated()], 3)}. "
                "Make the names unique, or list the cells exactly in the matrix's order."
            )
    return np.append(rows, -1)[keys[rows].get_indexer(names)]


def _take(column: pd.Series, rows: np.ndarray) -> Any:
    if (rows < 0).any() and column.dtype.kind in "iub":
        column = column.convert_dtypes()  # Otherwise the label 18 would become 18.0.
    return column.reset_index(drop=True).reindex(rows)


def select_cells(obs: CellTable, n_cells: int, cells: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """A mask from a query, a mask or names, and what the user should hear."""
    if cells is None:
        return np.ones(n_cells, bool), ()
    if isinstance(cells, str):
        cells = _query("cells", cells, obs.columns, obs.__getitem__)
    return _select("cells", cells, n_cells, lambda: [obs.names])


def select_genes(var: pd.DataFrame, genes: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Ascending positions from a query, a mask or names. A name may also be a symbol."""
    if genes is None:
        return np.arange(len(var)), ()
    names = [var.index, *(pd.Index(var[column]).astype(str) for column in _SYMBOL_COLUMNS if column in var)]
    if isinstance(genes, str):
        is_name = any(genes in listed for listed in names) or not any(str(column) in genes for column in var)
        genes = [genes] if is_name else _query("genes", genes, list(var), lambda name: var[name].reset_index(drop=True))
    mask, notes = _select("genes", genes, len(var), lambda: names)
    return np.flatnonzero(mask), notes


def _query(option: str, query: str, columns: Sequence[str], read: Callable[[str], pd.Series]) -> np.ndarray:
    table = pd.DataFrame({column: read(column) for column in columns if str(column) in query})
    for name, column in table.items():
        # pandas finds a number unequal to every text, so that != would keep all.
        is_text = pd.api.types.infer_dtype(column.dropna().head(100).astype(object)) == "string"
        other, remedy = (r"-?\d", "text: put its labels in quotes") if is_text else ("['\"]", "numbers: use no quotes")
        compared = rf"(?<![\w.]){re.escape(str(name))}`?\s*(==|!=|(not\s+)?in\b)[\s\[(]*{other}"
        if (is_text or pd.api.types.is_numeric_dtype(column)) and re.search(compared, query):
            raise InputError(f"In {option}={query!r}, {name!r} holds {remedy}.")
    try:
        mask = table.eval(query, engine="python", local_dict={}, global_dict={})
    except Exception as error:  # pandas raises a dozen kinds for a mistyped query.
        raise InputError(
            f"{option}={query!r} is not a valid query: {error}. Write it as in \"age > 40 and tissue == 'lung'\", with "
            f"backticks around a name that has spaces or dots. The columns are {examples(columns, 40) or 'none'}."
        ) from error
    if not isinstance(mask, pd.Series) or not pd.api.types.is_bool_dtype(mask):
        raise InputError(f"{option}={query!r} is not true or false for each one. Compare with ==, <, > or in.")
    return mask.to_numpy(bool, na_value=False)


def _select(
    option: str, chosen: Any, length: int, read_names: Callable[[], list[pd.Index]]
) -> tuple[np.ndarray, tuple[str, ...]]:
    if not isinstance(chosen, pd.Series):
        if not pd.api.types.is_list_like(chosen):
            raise InputError(f"{option}={chosen!r} must be a query, a list of names, or a mask of True and False.")
        chosen = pd.Series(chosen if isinstance(chosen, np.ndarray) and chosen.ndim == 1 else list(chosen))
    is_mask = pd.api.types.infer_dtype(chosen) == "boolean"
    if is_mask and chosen.index.dtype.kind not in "iu" and not chosen.index.astype(str).equals(read_names()[0]):
        chosen, is_mask = chosen.index[chosen.to_numpy(bool, na_value=False)], False  # A mask in an order of its own.
    notes: tuple[str, ...] = ()
    if is_mask:
        mask = chosen.to_numpy(bool, na_value=False).copy()
        if len(mask) != length:
            raise InputError(f"The mask given as {option} has {len(mask):,} values, but there are {length:,} {option}.")
    else:
        mask, unknown = np.zeros(length, bool), pd.Index(chosen).astype(str).unique()
        for names in read_names():
            mask |= names.isin(unknown)
            unknown = unknown[~unknown.isin(names)]
        if len(unknown) and not mask.any():
            raise InputError(
                f"None of the names given as {option} is in the matrix: {examples(unknown, 3)}. "
                f"Its {option} have names such as {examples(read_names()[0][:3])}."
            )
        if len(unknown):
            notes = (f"{len(unknown):,} of the names given as {option} are not in the matrix: {examples(unknown, 3)}.",)
    if not mask.any():
        raise InputError(f"{option}= selects none of the {length:,} {option}. Check its spelling and its types.")
    return mask, notes
