"""Zarr stores, in which a missing chunk can be an error. Zarr itself fills it with zeros."""

import re
from typing import Any

from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from sigemd_dask.io.locations import Location


def zarr_store(location: Location, *, read_only: bool = True) -> Any:
    if not location.is_local:
        return FsspecStore.from_url(location.url, dict(location.storage_options), read_only=read_only)
    return LocalStore(location.url, read_only=read_only) if location.is_folder() else ZipStore(location.url, mode="r")


class RequiredChunks(WrapperStore):
    # Newer releases of zarr go around `get` where a store allows it.
    _supports_sync_io = False

    def __init__(self, store: Any, required: str) -> None:
        super().__init__(store)
        self._required = re.compile(required)

    def _with_store(self, store: Any) -> "RequiredChunks":
        return RequiredChunks(store, self._required.pattern)

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        content = await self._store.get(key, *arguments, **options)
        if content is None and self._required.search(key):
            raise FileNotFoundError(f"{key} is missing")
        return content
