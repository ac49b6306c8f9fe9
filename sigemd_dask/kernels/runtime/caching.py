"""numba's cache of compiled kernels, made safe for a folder that the nodes of a cluster share.

numba lists all versions of a kernel in one index, and numbers their files. Two processes can take the same number,
and one then loads the other's code. Here each signature and processor has an index of its own.
"""

import hashlib
import inspect
import logging
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
    UserProvidedCacheLocator,
)
from numba.core.serialize import dumps

from sigemd_dask.errors import InputError
from sigemd_dask.kernels.runtime.internals import replace_private


class _NowhereWritable(InTreeCacheLocator):
    """numba's last choice, as in a read-only container. numba itself would then not even read a cache."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> "_NowhereWritable":
        return cls(function, source)


class _Serializer(CompileResultCacheImpl):
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _NowhereWritable)


class KernelCache(FunctionCache):
    """Writes to the first of numba's folders that allows it. It reads there, and in numba's first choice."""

    _impl_class = _Serializer

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.is_writable = not isinstance(self._impl.locator, _NowhereWritable)
        self.waits: dict[tuple, Callable[[], None]] = {}  # by signature: for another process that may be compiling it
        # An administrator may have filled that folder, which the user then cannot write to.
        first_choice = UserProvidedCacheLocator if numba.config.CACHE_DIR else InTreeCacheLocator
        folders = dict.fromkeys([self.cache_path, first_choice(function, inspect.getfile(function)).get_cache_path()])
        files = _CheckedFiles(list(folders), self._impl.filename_base, _source_digest(function.__module__))
        replace_private(self, "_cache_file", files)

    def size_of(self, signature: tuple, context: Any) -> int:
        """The bytes of code that are kept for this signature, or 0."""
        return len(self._cache_file.read(self._index_key(signature, context.codegen())) or b"")

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (wait := self.waits.pop(signature, None)) is not None:
            wait()
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _say_not_kept(error.strerror)


def cache_of(kernel: Any) -> KernelCache:
    return kernel._cache


class _CheckedFiles:
    """Stands in for numba's IndexDataCacheFile. A key holds the signature, the processor and the bytecode's hash."""

    def __init__(self, folders: list[str], stem: str, source_digest: str) -> None:
        self._folders, self._stem, self._source_digest = folders, stem, source_digest

    def read(self, key: tuple) -> bytes | None:
        """None for anything but whole code of this source and this key."""
        for folder in self._folders:
            with suppress(Exception):  # A damaged pickle can raise anything.
                checksum, code = self._files(folder, key).load(key)
                if checksum == self._checksum(key, code):
                    return code
        return None

    def load(self, key: tuple) -> Any:
        """None has the kernel compiled."""
        return None if (code := self.read(key)) is None else pickle.loads(code)

    def save(self, key: tuple, compiled: Any) -> None:
        files, code = self._files(self._folders[0], key), dumps(compiled)
        files.flush()  # `save` would first read the old index, which may be damaged.
        files.save(key, (self._checksum(key, code), code))

    def _files(self, folder: str, key: tuple) -> IndexDataCacheFile:
        # Without the bytecode's hash in the name, a changed kernel's files replace the old ones.
        name = f"{self._stem}.{hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:12]}"
        return IndexDataCacheFile(folder, name, self._source_digest)

    def _checksum(self, key: tuple, code: bytes) -> bytes:
        """numba writes the index first, so after a failed write a new index stands beside old code."""
        return hashlib.sha256(repr((numba.__version__, self._source_digest, key)).encode() + code).digest()


@cache
def _source_digest(module: str) -> str:
    """Of a module's source and, in turn, that of the modules of its package that it imports.

    numba checks only a kernel's own file, so after an upgrade it would keep the old code of the kernels that it calls.
    """
    source = Path(sys.modules[module].__file__ or "").read_text("utf-8")
    package = module.partition(".")[0]
    imported = re.findall(rf"^from ({package}\.[\w.]+) import", source, re.MULTILINE)
    compiled = [name for name in imported if name != InputError.__module__]
    return hashlib.sha256("".join([source, *map(_source_digest, compiled)]).encode()).hexdigest()


@cache
def _say_not_kept(cause: str) -> None:
    logging.getLogger("sigemd_dask").warning(
        f"Compiled kernels cannot be kept ({cause}), so each run compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to, and that has room."
    )
