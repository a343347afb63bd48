"""Files on a web server. It cannot be listed, and its headers are believed only where they are plausible."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
from fsspec.asyn import get_loop, sync
from yarl import URL

from kms_pipeline.spec.errors import KmsError, TransientError, UsageError
from kms_pipeline.spec.secrets import conceal
from kms_pipeline.storage.base import (
    ARCHIVED_OBJECT,
    CHUNK_BYTES,
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    SourceFile,
    Tree,
    label_of,
    without_queries,
)

# A Last-Modified this close to the response's own Date may be just the time of the request.
_JUST_NOW = timedelta(seconds=2)
# Only an older one is a strong validator (RFC 7232, section 2.2.2).
_STRONG_AGE = timedelta(seconds=60)
_TOLERATED_SKEW = timedelta(seconds=5)
_URL_CHARACTERS = "%/:?@!$&'()*+,;=[]"
_MOST_CHECKSUMS = 10_000

_checksums: dict[tuple[str, str], str] = {}
"""By URL and ETag, for the life of the process, so that a sensor does not download a file at each tick."""


class Web(Tree):
    def __init__(self, location: str) -> None:
        super().__init__(location, label_of(location))
        self._folder, _, self._query = location.partition("?")
        conceal(self._query)  # A signed link is as good as a password.

    def _list(self, folder: str) -> list[str]:
        raise UsageError(f"{self.label} cannot be listed. Name its files with no '*'.")

    def put(self, draft: Path, name: str) -> None:
        raise self._read_only()

    def remove(self, name: str) -> None:
        raise self._read_only()

    def _read_only(self) -> UsageError:
        return UsageError(f"{self.label} is a web server, which kms only reads from. Name another 'archive'.")

    def probe(self, globs: Collection[str]) -> dict[str, list[str]]:
        return {}  # Each guess would be a round trip.

    def exists(self) -> bool:
        return True

    def stat(self, names: Collection[str]) -> dict[str, SourceFile]:
        files = {}
        for name in names:
            with suppress(FileNotFoundError):
                headers = self._headers(name)
                files[name] = file = self._describe(name, headers)
                if file.version is None and "ETag" in headers:
                    files[name] = replace(file, version=self._checksum(name, headers["ETag"]))
        return files

    def read(self, name: str) -> Iterator[bytes]:
        """Reads one response, as not every server can send a range. aiohttp raises if it is cut short."""
        with self._request("GET", name) as response:
            if not response.ok:
                raise self._refusal(name, response)
            while chunk := _wait(response.content.read, CHUNK_BYTES):
                yield chunk

    def _is_unchanged(self, file: SourceFile, size_read: int, since: datetime) -> bool:
        """Headers are compared only with headers, and ETags not at all: they may differ from node to node."""
        now = self._describe(file.name, self._headers(file.name))
        was_written = file.modified is not None and (now.modified is None or now.modified >= since)
        return now.size == file.size and not was_written

    def _describe(self, name: str, headers: Mapping[str, str]) -> SourceFile:
        now, length = datetime.now(UTC), headers.get("Content-Length", "")
        size = int(length) if length.isdecimal() else 0
        mtime, served = _date(headers.get("Last-Modified")), _date(headers.get("Date")) or now
        modified = version = None
        if mtime and served - mtime >= _JUST_NOW:
            modified = mtime if abs(now - served) < _TOLERATED_SKEW else now - (served - mtime)
        if mtime and served - mtime >= _STRONG_AGE:
            version = f"{size} {mtime.isoformat()} {headers.get('ETag', '')}"
        return SourceFile(name, size, modified, version, self.location, mtime)

    def _checksum(self, name: str, etag: str) -> str:
        """The same ETag means the same bytes, but another ETag may mean just another node of the server."""
        key = (self.locate(name) + self._query, etag)
        if not (checksum := _checksums.get(key)):
            digest = hashlib.sha256()
            for chunk in self.read(name):
                digest.update(chunk)
            if len(_checksums) >= _MOST_CHECKSUMS:
                _checksums.clear()
            checksum = _checksums[key] = digest.hexdigest()
        return checksum

    def _headers(self, name: str) -> Mapping[str, str]:
        """Some servers do not answer HEAD, and a link that is signed for GET is refused for it."""
        with self._request("HEAD", name) as response:
            if response.ok:
                return response.headers
        with self._request("GET", name) as response:
            if not response.ok:
                raise self._refusal(name, response)
            return response.headers

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        async def create() -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
                headers={"Accept-Encoding": "identity"},
                requote_redirect_url=False,
                read_bufsize=CHUNK_BYTES,
                trust_env=True,
            )

        session: aiohttp.ClientSession = _wait(create)
        self._resources.callback(_wait, session.close)
        return session

    def _url(self, name: str) -> URL:
        """A signature covers the link's exact text, so only what no URL may hold is escaped."""
        folder = urlsplit(self._folder)
        server = URL(f"{folder.scheme}://{folder.netloc}")
        path = quote(folder.path.rstrip("/"), _URL_CHARACTERS)
        query = f"?{quote(self._query, _URL_CHARACTERS)}" if self._query else ""
        return URL(f"{str(server).rstrip('/')}{path}/{quote(name)}{query}", encoded=True)

    @contextmanager
    def _request(self, method: str, name: str) -> Iterator[aiohttp.ClientResponse]:
        try:
            url = self._url(name)
        except ValueError:
            raise UsageError(f"{self.label} should look like https://host/folder.") from None
        try:
            request = self._session.request(method, url, allow_redirects=True)
            response = _wait(request.__aenter__)
            try:
                yield response
            finally:
                _wait(request.__aexit__, None, None, None)
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = without_queries(error) or "it timed out"
            raise TransientError(
                f"Cannot read {self.locate(name)}: no answer from the server, or not a whole one ({reason}). "
                "Check the network and the server."
            ) from None

    def _refusal(self, name: str, response: aiohttp.ClientResponse) -> Exception:
        if response.status in (404, 410):
            return FileNotFoundError(name)
        message = f"Cannot read {self.locate(name)}: the server answers {response.status}."
        if response.status not in (401, 403):
            return TransientError(f"{message} Check the server and the URL.")
        body = _wait(response.content.read, 4096)
        if b"<Code>InvalidObjectState<" in body:
            return KmsError(f"{message} {ARCHIVED_OBJECT}")
        if b"expired" in body.lower():
            return KmsError(f"{message} The signed link has expired. Ask for a new one.")
        is_s3 = "x-amz-request-id" in response.headers or b"<Code>AccessDenied<" in body
        if is_s3 and not re.search(rb"<Code>(?!AccessDenied<)", body):
            return TransientError(
                f"{message} The file is probably not there yet: S3 answers 403 for a missing key unless the "
                "reader may list the bucket. Ask the bucket's owner for s3:ListBucket, so that a missing "
                "file gives 404."
            )
        return KmsError(
            f"{message} Check the credentials and their rights. Some servers also answer so for a missing file."
        )


def _wait(function: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
    """Runs a coroutine in fsspec's thread, since the caller's thread may have an event loop of its own."""
    return sync(get_loop(), function, *arguments)


def _date(header: str | None) -> datetime | None:
    try:
        moment = parsedate_to_datetime(header or "")
    except (ValueError, OverflowError):
        return None
    # Servers that do not know the time send the start of 1970.
    return moment.replace(tzinfo=moment.tzinfo or UTC) if moment.year > 1970 else None
