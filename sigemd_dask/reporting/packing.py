"""Tables travel to the page as compressed binary, in parts, so that it unpacks only the rows and columns in view."""

import base64
import hashlib
import zlib
from typing import Any

import numpy as np
import pandas as pd

ROWS_IN_PART = 2**14
ZLIB_LEVEL = 1  # exact numbers hardly compress further at the slower levels


class Packer:
    """Gathers the `parts` of every table that it packs."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._packed: dict[tuple[int, bytes], dict[str, Any]] = {}

    def pack(self, table: pd.DataFrame) -> dict[str, Any]:
        """What the class Table of page/data.js takes."""
        return {
            "length": len(table),
            "partLength": ROWS_IN_PART,
            "columns": {name: self._column(table[name]) for name in table},
        }

    def _column(self, values: pd.Series) -> dict[str, Any]:
        """Numbers keep every bit. Texts travel once each, as `labels`."""
        described: dict[str, Any] = {}
        if pd.api.types.is_bool_dtype(values):
            described["kind"], array = "flag", values.to_numpy("<i4")
        elif pd.api.types.is_integer_dtype(values) and not values.hasnans and (values.abs() < 2**31).all():
            described["kind"], array = "count", values.to_numpy("<i4")
        elif pd.api.types.is_numeric_dtype(values):
            described["kind"], array = "number", values.to_numpy("<f8", na_value=np.nan)
        else:
            codes, labels = pd.factorize(values, sort=True)
            described |= {"kind": "label", "labels": [str(label) for label in labels]}
            array = codes.astype("<i4")
        return described | self._parts_of(np.ascontiguousarray(array))

    def _parts_of(self, array: np.ndarray) -> dict[str, Any]:
        """Columns that are equal, as `emd` and `emd_tested` often are, share their parts."""
        key = array.itemsize, hashlib.sha256(array.data).digest()
        if key not in self._packed:
            first = array[:ROWS_IN_PART]
            by_byte = len(_compressed(first, True)) < len(_compressed(first, False))
            self._packed[key] = {"firstPart": len(self.parts), "byByte": by_byte}
            for start in range(0, len(array), ROWS_IN_PART):
                self.parts.append(base64.b64encode(_compressed(array[start : start + ROWS_IN_PART], by_byte)).decode())
        return self._packed[key]


def _compressed(values: np.ndarray, by_byte: bool) -> bytes:
    """`by_byte` gives every value's first byte, then every second. That suits values that are alike but not equal."""
    table = values.view(np.uint8).reshape(-1, values.itemsize)
    return zlib.compress((table.T if by_byte else table).tobytes(), ZLIB_LEVEL)
