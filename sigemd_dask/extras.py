"""The optional extras, and what to tell a user who lacks one."""

from importlib import import_module
from typing import Any

from sigemd_dask.errors import InputError


def needs_extra(feature: str, extra: str) -> str:
    """A message with a command that adds the extra, however this package was installed.

    The command names the extra's packages. This one is not on PyPI, so its own name might fetch a stranger's.
    """
    from importlib.metadata import PackageNotFoundError, requires

    try:
        listed = [line.partition(";") for line in requires("sigemd-dask") or ()]
        packages = [package for package, _, condition in listed if condition.strip() == f"extra == '{extra}'"]
    except PackageNotFoundError:  # run from a clone
        packages = [f".[{extra}]"]
    quoted = " ".join(f'"{package}"' for package in packages)
    return f"{feature} needs the extra '{extra}'. Add it with: pip install {quoted}"


def require(module: str, feature: str, extra: str) -> Any:
    """Import a module that only an extra brings."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(needs_extra(feature, extra)) from error
