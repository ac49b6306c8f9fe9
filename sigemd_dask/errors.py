"""The error that bad input raises, and the wording that its messages share."""

from collections.abc import Iterable


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause and the remedy."""


def examples(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    values = list(values)
    shown = ", ".join(repr(str(value)) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
