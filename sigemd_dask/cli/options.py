"""Flags from a table of options. One that is not given is not passed on, so that defaults stand once, in the API."""

import argparse
from collections.abc import Mapping
from typing import Any

# The titles of the help's sections, and for each its options with argparse's settings.
Sections = Mapping[str, Mapping[str, Mapping[str, Any]]]


def add_sections(parser: argparse.ArgumentParser, sections: Sections) -> None:
    for title, options in sections.items():
        section = parser.add_argument_group(title)
        for name, settings in options.items():
            section.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **settings)


def given_options(arguments: argparse.Namespace, sections: Sections) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if any(name in part for part in sections.values())}
