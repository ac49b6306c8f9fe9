"""Where an input or a store lies: a local path, or a URL that fsspec knows.

Every request to a URL goes through `Location.ask`, which tries again and keeps secrets out of errors.
"""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import fsspec

from sigemd_dask.errors import InputError
from sigemd_dask.extras import needs_extra
from sigemd_dask.io.inputs import note_read
from sigemd_dask.io.remote.blocks import OpenRemoteFile, RemoteFile
from sigemd_dask.io.remote.failures import Refused, Result, request
from sigemd_dask.io.remote.web import ranges_ignored, read_range
from sigemd_dask.redaction import without_secrets

EXTRA_OF_PROTOCOL = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# A server that ignores Range can still give a file of this size, which is then held in memory.
LARGEST_FILE_WITHOUT_RANGES = 2**23
_READ_AHEAD_BYTES = 2**22


@dataclass(frozen=True)
class Location:
    """An address that pickles, and that means the same in a worker with another working folder.

    `url` may hold secrets. `str` gives the address without them, for messages, labels and saved files.
    """

    url: str = field(repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, address: "str | os.PathLike[str] | Location", options: Mapping[str, Any] | None = None) -> "Location":
        if isinstance(address, Location):
            return address
        url = os.fspath(address).removeprefix("file://")
        if "://" not in url:
            path = Path(url).expanduser()  # A linked file keeps its name, which tells its format and neighbours.
            return cls(str(path.parent.resolve() / path.name if path.is_file() else path.resolve()))
        return cls(url.rstrip("/"), dict(options or {}))

    def __str__(self) -> str:
        return without_secrets(self.url)

    def __truediv__(self, name: str) -> "Location":
        folder, query = self._split_query()
        return replace(self, url=f"{folder}/{name}{query}")

    @property
    def parent(self) -> "Location":
        if self.is_local:
            return replace(self, url=str(Path(self.url).parent))
        address, query = self._split_query()
        return replace(self, url=address.rpartition("/")[0] + query)

    def _split_query(self) -> tuple[str, str]:
        """A query that signs a whole folder holds for the files in it. A server never sees a fragment."""
        if self.is_local:
            return self.url, ""
        address, mark, query = (self.url.partition("#")[0] if self.is_web else self.url).partition("?")
        return address.rstrip("/"), mark + query

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @property
    def fs(self) -> Any:
        return self.ask(lambda fs, path: fs)

    @property
    def path(self) -> str:
        """The address as `fs` takes it."""
        return self.ask(lambda fs, path: path)

    def ask(self, action: Callable[[Any, str], Result], verb: str = "read") -> Result:
        """The result of action(fs, path). For a URL, a failure is a FileNotFoundError or a RemoteError."""
        if self.is_local:
            return action(fsspec.filesystem("file"), self.url)
        return request(self.url, lambda: action(*self._file_system()), verb)

    def _file_system(self) -> tuple[Any, str]:
        try:
            # A remembered listing would hide what another process has written since.
            return fsspec.url_to_fs(self.url, **{"use_listings_cache": False, **self.storage_options})
        except ImportError as error:
            if extra := EXTRA_OF_PROTOCOL.get(self.url.partition("://")[0]):
                raise InputError(needs_extra(f"Reaching {self}", extra)) from error
            raise

    def _kind(self) -> str:
        """Either "file" or "directory". A web server has only files."""
        if self.is_web:
            self.read(0, 1)
            return "file"
        return self.ask(lambda fs, path: fs.info(path)["type"])

    def exists(self) -> bool:
        """Whether something can be seen here. `require` says why not."""
        if self.is_local:
            return os.path.exists(self.url)  # noqa: PTH110 - Path.exists raises in a folder that is closed to us.
        try:
            self._kind()
        except (FileNotFoundError, Refused):
            return False
        return True

    def require(self) -> None:
        try:
            self._kind()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{self} does not exist. Check its spelling.") from None
        except OSError as error:
            raise InputError(f"Cannot read {self}: {error.strerror}. Check its name and permissions.") from error
        if self.is_local and not os.access(self.url, os.R_OK):
            raise InputError(f"You may not read {self}. Ask its owner for permission.")

    def is_folder(self) -> bool:
        if self.is_local:
            return os.path.isdir(self.url)  # noqa: PTH112
        return not self.is_web and self.exists() and self._kind() == "directory"

    def children(self) -> list[str]:
        return sorted(Path(child).name for child in self.ask(lambda fs, path: fs.ls(path, detail=False), "list"))

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """The whole file, or with `stop` a range of its bytes."""
        note_read(self.url)
        if stop is None:
            return bytes(self.ask(lambda fs, path: fs.cat_file(path)))[start:]
        if self.is_web:
            return self.ask(lambda fs, path: read_range(fs, path, start, stop)).content
        if self.is_local:  # A run reads hundreds of small ranges, and fsspec would take five times as long for each.
            with open(self.url, "rb") as file:  # noqa: PTH123
                file.seek(start)
                return file.read(stop - start)
        return bytes(self.ask(lambda fs, path: fs.cat_file(path, start=start, end=stop)))

    def write(self, content: bytes) -> None:
        self.ask(lambda fs, path: fs.pipe_file(path, content), "write")

    def size(self) -> int | None:
        """The file's bytes, or None on a web server that does not give ranges."""
        if self.is_web:
            return self.ask(lambda fs, path: read_range(fs, path, 0, 1)).file_size
        return self.ask(lambda fs, path: fs.size(path))

    def in_blocks(self) -> RemoteFile:
        """The remote file, for a reader that jumps about in it."""
        if (size := self.size()) is not None:
            return RemoteFile(str(self), size, self.read)
        content = self.read(0, LARGEST_FILE_WITHOUT_RANGES + 1)
        if len(content) > LARGEST_FILE_WITHOUT_RANGES:
            raise ranges_ignored(self.url)
        return RemoteFile(str(self), len(content), partial(_part_of, content))

    @contextmanager
    def open(self, *, decompress: bool = False) -> Iterator[IO[bytes]]:
        """A binary file that is read mostly in order, decompressed as its name says if so asked."""
        note_read(self.url)
        compression = fsspec.utils.infer_compression(self.name) if decompress else None
        with (
            Path(self.url).open("rb") if self.is_local else self._open_remote() as stored,
            fsspec.compression.compr[compression](stored, mode="r") as file,
        ):
            yield file

    @contextmanager
    def _open_remote(self) -> Iterator[IO[bytes]]:
        # A chain such as zip://a.csv::https://... would unpack from the start for each range.
        if "::" not in self.url and (size := self.size()) is not None:
            yield io.BufferedReader(OpenRemoteFile(RemoteFile(str(self), size, self.read)), _READ_AHEAD_BYTES)
            return
        with tempfile.TemporaryFile() as copy:

            def download(fs: Any, path: str) -> None:
                copy.seek(0)
                with fs.open(path, "rb", **({"block_size": 0} if self.is_web else {})) as file:
                    shutil.copyfileobj(file, copy)

            self.ask(download)
            copy.seek(0)
            yield copy


def _part_of(content: bytes, start: int, stop: int) -> bytes:
    return content[start:stop]
