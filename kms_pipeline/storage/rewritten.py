"""The manifests of archived files from which rows were erased."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from kms_pipeline.state.rewrites import MANIFEST, Rewrite, decode_manifest, encode_manifest
from kms_pipeline.storage.base import Storage


def manifest_of(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), MANIFEST)


def rewrites_of(storage: Storage, path: str) -> dict[str, Rewrite]:
    """By the SHA-256 of the bytes that the file may have instead of its own. Most files have none."""
    try:
        return decode_manifest(b"".join(storage.read(manifest_of(path))))
    except FileNotFoundError:
        return {}


def has_size(storage: Storage, path: str, found: int, delivered: int) -> bool:
    """Whether a file's size is the one that it was delivered with, or one that an erasure has given it."""
    return found == delivered or any(one.size == found for one in rewrites_of(storage, path).values())


def put_rewritten(
    storage: Storage,
    draft: Callable[[], AbstractContextManager[Path]],
    path: str,
    chunks: Iterable[bytes],
    rewrites: Mapping[str, Rewrite],
) -> None:
    """The manifest goes first. In a folder the file keeps its time, by which a period's versions are ordered."""
    old = storage.stat([path]).get(path)
    for name, data in ((manifest_of(path), [encode_manifest(rewrites)]), (path, chunks)):
        with draft() as local:
            with local.open("xb") as file:
                file.writelines(data)
            storage.put(local, name)
    if old and old.mtime and Path(storage.locate(path)).is_file():
        os.utime(storage.locate(path), (old.mtime.timestamp(),) * 2)
