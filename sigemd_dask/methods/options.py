"""Checks of an option's value."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from sigemd_dask.errors import InputError


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_integer(name: str, value: object, lowest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < lowest:
        raise InputError(f"{name} must be a whole number of at least {lowest}, not {value!r}.")


def require_number(name: str, value: object, above: float, at_most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) <= at_most:
        limit = f" and at most {at_most:g}" if at_most < math.inf else ""
        raise InputError(f"{name} must be a number above {above:g}{limit}, not {value!r}.")
