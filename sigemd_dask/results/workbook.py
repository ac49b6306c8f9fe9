"""Write tables as the sheets of an Excel workbook, in which a gene such as SEPT7 stays text.

XlsxWriter makes the workbook with its headings. It takes a call for each cell, which is 25 s for 274,000 rows, so the
rows are put into its sheets a column at a time, by Arrow.
"""

import html
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

NARROWEST_COLUMN = 12  # in letters
LONGEST_TEXT = 32_767  # that a cell may hold, in units of UTF-16
ROWS_AT_ONCE = 10_000
ZIP_LEVEL = 1  # the default takes twice as long, for a file that is 15% smaller
# What XML cannot hold is written as _xHHHH_, and so is the underscore of a text that would then have this form.
_NOT_FOR_XML = "\0-\x08\x0b-\x1f\ufffe\uffff"
_TO_ESCAPE = re.compile(f"[{_NOT_FOR_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NOT_FOR_XML}])")
_ROOM_FOR_SIZE = len('<dimension ref="A1:XFD1048576"/>')
_TEXT_TYPES = (pa.string(), pa.large_string())


def write_workbook(sheets: Mapping[str, Iterable[pd.DataFrame]], path: Path) -> None:
    """Each sheet is the pieces of one table, of which one at a time is in memory."""
    outline, bodies = BytesIO(), {}
    with Workbook(outline, {"in_memory": True}) as workbook:
        for number, (name, table) in enumerate(sheets.items(), 1):
            first = next(frames := iter(table))
            _write_headings(workbook.add_worksheet(name), first.columns, workbook.add_format({"bold": True}))
            bodies[f"xl/worksheets/sheet{number}.xml"] = chain([first], frames)
    with ZipFile(outline) as parts, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=ZIP_LEVEL) as whole:
        for part in parts.namelist():
            if part not in bodies:
                whole.writestr(part, parts.read(part))
                continue
            # A sheet waits on disk, since its size decides whether it takes ZIP64, which some programs cannot read.
            with TemporaryDirectory(prefix="sigemd-scratch-", dir=path.parent) as scratch:
                with Path(scratch, "sheet").open("wb") as file:
                    _write_sheet(parts.read(part), bodies[part], file)
                whole.write(file.name, part)


def _write_headings(sheet: Any, names: Iterable[Any], heading: Any) -> None:
    for column, name in enumerate(map(str, names)):
        sheet.set_column(column, column, max(NARROWEST_COLUMN, len(name) + 2))
        sheet.write_string(0, column, name, heading)
    sheet.freeze_panes(1, 0)


def _write_sheet(outline: bytes, frames: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    """The sheet's size stands near its start, and is filled in after its last row."""
    start_of_sheet, rest = re.split(rb"<dimension [^>]*>", outline)
    headings, end_of_rows, end_of_sheet = rest.partition(b"</sheetData>")
    file.write(start_of_sheet + b" " * _ROOM_FOR_SIZE + headings)
    row = 2
    for frame in frames:
        for start in range(0, len(frame), ROWS_AT_ONCE):
            file.write(_as_xml(frame.iloc[start : start + ROWS_AT_ONCE], row + start))
        row += len(frame)
    file.write(end_of_rows + end_of_sheet)
    file.seek(len(start_of_sheet))
    file.write(f'<dimension ref="A1:{xl_col_to_name(frame.shape[1] - 1)}{row - 1}"/>'.encode())


def _as_xml(rows: pd.DataFrame, first: int) -> bytes:
    numbers = pa.array(np.arange(first, first + len(rows))).cast(pa.string())
    cells = (
        _joined(f'<c r="{xl_col_to_name(column)}', numbers, *_contents(_of_one_type(values))).fill_null("")
        for column, (_, values) in enumerate(rows.items())
    )
    return "".join(_joined('<row r="', numbers, '">', *cells, "</row>").to_pylist()).encode()


def _of_one_type(values: pd.Series) -> pa.Array:
    """A column that the user added to the table may mix numbers with text, or hold lists or dates. It becomes text."""
    with suppress(pa.ArrowException, OverflowError):
        kind = (array := pa.array(values)).type
        is_text = (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES
        if is_text or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64()):
            return array
    return pa.array(values.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _contents(values: pa.Array) -> tuple[Any, ...]:
    """The parts of each cell that follow its address. A missing value gives null, and so no cell."""
    if pa.types.is_boolean(values.type):
        return '" t="b"><v>', pc.if_else(values, "1", "0"), "</v></c>"
    is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    texts = values.cast(pa.string())
    if not is_numeric:
        return (_as_text(texts),)
    if pc.all(finite := pc.is_finite(values), min_count=0).as_py():
        return '"><v>', texts, "</v></c>"
    # No number in a workbook is infinite or NaN. The first is written as text, and the second as missing.
    infinite = _as_text(pc.if_else(pc.is_inf(values), texts, None))
    return (pc.if_else(finite, _joined('"><v>', texts, "</v></c>"), infinite),)


def _as_text(texts: pa.Array) -> pa.Array:
    """Cells of the type that is never read as a formula, a link, a date or a number."""
    distinct = pc.unique(texts).drop_null()
    escaped = pa.array([_escaped(text) for text in distinct.to_pylist()], pa.string())
    cells = _joined('" t="inlineStr"><is><t xml:space="preserve">', escaped, "</t></is></c>")
    return cells.take(pc.index_in(texts, distinct))


def _escaped(text: str) -> str:
    fitting = text.encode("utf-16-le")[: 2 * LONGEST_TEXT].decode("utf-16-le", "ignore")  # no half of a character
    return html.escape(_TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", fitting), quote=False)


def _joined(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
