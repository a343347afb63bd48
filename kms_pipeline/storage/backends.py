"""Opens a storage by its location: a folder, S3, SFTP, a web server, or any other file system of fsspec.

Each back end is imported when it is first used, so a plain folder loads no library.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.storage.base import Storage
from kms_pipeline.storage.folder import Folder

_EXTRAS = {"s3": "s3", "s3a": "s3", "sftp": "sftp", "ssh": "sftp", "http": "http", "https": "http"}


def resolve(location: str, root: Path) -> str:
    """Returns a URL as it is, and a path as an absolute one."""
    location = location.removeprefix("file://")
    return location if is_url(location) else str(root / Path(location).expanduser())


def is_url(location: str) -> bool:
    return "://" in location


@contextmanager
def visit(location: str) -> Iterator[Storage]:
    """Opens the storage for one task, so that no listing is cached from an earlier one."""
    with closing(_open(location)) as storage:
        yield storage


def _open(location: str) -> Storage:
    if not is_url(location):
        return Folder(location)
    conceal_passwords(location)
    extra = _EXTRAS.get(location.partition("://")[0].lower())
    try:
        if extra == "s3":
            from kms_pipeline.storage.s3 import Bucket

            return Bucket(location)
        if extra == "sftp":
            from kms_pipeline.storage.sftp import Sftp

            return Sftp(location)
        if extra == "http":
            from kms_pipeline.storage.web import Web

            return Web(location)
    except ImportError as error:
        raise KmsError(
            f"{location.partition('://')[0]}:// needs the package {error.name}. "
            f"Install kms-pipeline with its extra [{extra}]."
        ) from None
    from kms_pipeline.storage.other import Other

    return Other(location)
