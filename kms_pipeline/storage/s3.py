"""A bucket of S3, or of a store that speaks its protocol."""

import os
import posixpath
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import s3fs
from botocore import exceptions as boto

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.secrets import conceal
from kms_pipeline.storage.address import Address
from kms_pipeline.storage.base import (
    ARCHIVED_OBJECT,
    CHUNK_BYTES,
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    SourceFile,
    Storage,
)
from kms_pipeline.storage.patterns import NameIndex, head

_OPTIONS = ("endpoint_url", "region", "profile", "session_token", "anonymous")
_OUTAGES = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "QuotaExceeded", "XMinioAdminBucketQuotaExceeded")
_CREDENTIALS = "Give the key in the URL, as s3://KEY:SECRET@bucket/folder, or in the AWS_* variables."
_DENIED = {
    "list": "The key probably lacks s3:ListBucket on the bucket. It is needed even for a file with a fixed "
    "name, since S3 otherwise answers 403 for a missing key.",
    "read": "The key probably lacks s3:GetObject on this object, or kms:Decrypt on its encryption key.",
    "delete": "The key probably lacks s3:DeleteObject, or the object is locked.",
}


class Bucket(Storage):
    def __init__(self, location: str) -> None:
        address = Address.parse(location, _OPTIONS)
        super().__init__(location, f"s3://{address.host}{address.path.rstrip('/')}")
        self._bucket = address.host
        self._prefix = posixpath.join(address.path.strip("/"), "")
        self._seen: set[str] = set()
        for variable in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            conceal(os.environ.get(variable, ""))
        options = address.options
        # fsspec reuses the client of equal arguments, which saves far more than a listing costs.
        self._s3 = s3fs.S3FileSystem(
            key=address.user,
            secret=address.password,
            token=options.get("session_token"),
            anon=options.get("anonymous") == "true",
            endpoint_url=options.get("endpoint_url"),
            profile=options.get("profile"),
            client_kwargs={"region_name": options.get("region")},
            config_kwargs={
                "connect_timeout": CONNECT_SECONDS,
                "read_timeout": SILENCE_SECONDS,
                "retries": {"total_max_attempts": 1},
            },
            use_listings_cache=False,
        )
        self._s3.retries = 3  # With botocore's retries as well, an outage would take minutes to report.

    def search(self, globs: Collection[str]) -> dict[str, list[SourceFile]]:
        files = self._scan(globs)
        self._seen.update(files)
        names = NameIndex(files)
        return {glob: [files[name] for name in names.matching(glob)] for glob in globs}

    def probe(self, globs: Collection[str]) -> dict[str, list[str]]:
        names = NameIndex(self._seen)
        return {glob: names.matching(glob) for glob in globs}

    def stat(self, names: Collection[str]) -> dict[str, SourceFile]:
        return {name: file for name, file in self._scan(names).items() if name in names}

    def _scan(self, globs: Collection[str]) -> dict[str, SourceFile]:
        """Lists the files whose names start like one of the globs, and possibly some between them.

        Keys are listed in order, so the listing starts at the first wanted name, skips what lies
        between wanted ones, and ends after the last. Older files cost nothing.
        """
        # The extension is left off, so that a file with another extension can be named in a hint.
        starts = sorted({head(glob) if "*" in glob else posixpath.splitext(glob)[0] for glob in globs})
        if not starts:
            return {}
        shared = os.path.commonprefix(starts)  # noqa: RUF071 (keys are text, not paths)
        request = {"Bucket": self._bucket, "Prefix": self._prefix + shared}
        if not any("/" in glob[len(shared) :] for glob in globs):
            request["Delimiter"] = "/"
        files: dict[str, SourceFile] = {}
        position = self._skip_to(starts[0]) if starts[0] != shared else {}
        while True:
            with self._explained("list"):
                page = self._s3.call_s3("list_objects_v2", **request, **position)
            listed = [self._file(item) for item in page.get("Contents", ())]
            files |= {file.name: file for file in listed if file.name.rpartition("/")[2]}
            if not page.get("IsTruncated"):
                return files
            position = {"ContinuationToken": page["NextContinuationToken"]}
            if listed and not listed[-1].name.startswith(tuple(starts)):
                following = starts[bisect_right(starts, listed[-1].name) :]
                if not following:
                    return files
                if (skip := self._skip_to(following[0]))["StartAfter"] > self._prefix + listed[-1].name:
                    position = skip

    def _skip_to(self, start: str) -> dict[str, str]:
        """StartAfter leaves out the key that it is given, so it gets one just before."""
        last = start[-1]
        before = chr(ord(last) - 1) + "~" if "!" <= last <= "~" else ""
        return {"StartAfter": self._prefix + start[:-1] + before}

    def _file(self, item: dict[str, Any]) -> SourceFile:
        version = f"{item['Size']} {item.get('ETag') or item['LastModified']}"
        name = item["Key"][len(self._prefix) :]
        # The time of a multipart upload, whose ETag ends in "-" and a count, is when it began.
        modified = None if "-" in item.get("ETag", "") else item["LastModified"]
        return SourceFile(name, item["Size"], modified, version, self.location, item["LastModified"])

    def exists(self) -> bool:
        return True  # A bucket has no folders, and a listing of one that is not there has failed already.

    def read(self, name: str) -> Iterator[bytes]:
        with (
            self._explained("read", name),
            self._s3.open(self._path(name), "rb", cache_type="none") as file,
        ):
            while chunk := file.read(16 * CHUNK_BYTES):
                yield chunk

    def put(self, draft: Path, name: str) -> None:
        with self._explained("write", name):
            self._s3.put_file(str(draft), self._path(name), chunksize=16 * CHUNK_BYTES, max_concurrency=4)

    def remove(self, name: str) -> None:
        with self._explained("delete", name):
            self._s3.call_s3("delete_object", Bucket=self._bucket, Key=self._prefix + name)

    def _path(self, name: str) -> str:
        return f"{self._bucket}/{self._prefix}{name}"

    @contextmanager
    def _explained(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # s3fs, botocore and aiohttp each raise their own.
            if verb == "read" and isinstance(error, FileNotFoundError | s3fs.utils.FileExpired):
                raise FileNotFoundError(name) from None
            message = f"Cannot {verb} {self.locate(name)}: {str(error).rstrip('.') or type(error).__name__}."
            if _is_transient(error):
                raise TransientError(f"{message} Check the network and the endpoint.") from None
            if _code(error) == "InvalidObjectState":
                raise KmsError(f"{message} {ARCHIVED_OBJECT}") from None
            # The next try reads the credentials anew: they may have been rotated.
            s3fs.S3FileSystem.clear_instance_cache()
            if isinstance(error, PermissionError) and verb == "write":
                raise TransientError(f"{message} Give the key the right to write there.") from None
            if _code(error) in ("AccessDenied", "403"):
                raise KmsError(f"{message} {_DENIED[verb]}") from None
            if isinstance(error, PermissionError | boto.NoCredentialsError | boto.PartialCredentialsError):
                raise KmsError(
                    f"{message} Check the key, its secret and its rights. {_CREDENTIALS}"
                ) from None
            raise KmsError(f"{message} Check the bucket's name and the URL's options.") from None


def _code(error: Exception) -> str | None:
    answer = error.__cause__
    return answer.response["Error"].get("Code") if isinstance(answer, boto.ClientError) else None


def _is_transient(error: Exception) -> bool:
    if isinstance(answer := error.__cause__, boto.ClientError):
        status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        return bool(status >= 500 or status == 429 or _code(error) in _TRANSIENT_CODES)
    if isinstance(error, boto.BotoCoreError):
        return isinstance(error, _OUTAGES)
    return not isinstance(error, ValueError | PermissionError)
