"""Flags from a table of options. One that is not given is not passed on, so that defaults stand once, in the API."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any, get_args, get_origin, get_type_hints

from sigemd_dask.errors import InputError

# The titles of the help's sections, and for each its options with argparse's settings.
Sections = Mapping[str, Mapping[str, Mapping[str, Any]]]


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def require_companion(given: Collection[str], name: str, companion: str) -> None:
    if name in given and companion not in given:
        raise InputError(f"{flag(name)} has no effect without {flag(companion)}. Add that, or remove it.")


def add_sections(parser: argparse.ArgumentParser, sections: Sections) -> None:
    for title, options in sections.items():
        section = parser.add_argument_group(title)
        for name, settings in options.items():
            section.add_argument(flag(name), default=argparse.SUPPRESS, **settings)


def given_options(arguments: argparse.Namespace, sections: Sections) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if any(name in part for part in sections.values())}


def flags_of(options: Any) -> dict[str, dict[str, Any]]:
    """argparse's settings for a dataclass's fields: each a bool, a number or a text, or a sequence of those."""
    hints, flags = get_type_hints(options), {}
    for field in fields(options):
        hint = hints[field.name]
        settings: dict[str, Any] = {"type": (get_args(hint) or [hint])[0]}
        if hint is bool:
            settings = {"action": argparse.BooleanOptionalAction}
        elif get_origin(hint) is Sequence:
            settings["nargs"] = "+"
        meaning = f"{field.metadata.get('help', '')} (default: {field.default})"
        flags[field.name] = settings | {"help": meaning.strip().replace("%", "%%")}
    return flags
