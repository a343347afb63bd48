"""Files on a web server, which has no folders to ask about."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import aiohttp
import fsspec

from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.secrets import conceal
from kms_pipeline.storage.base import CHUNK_BYTES, CONNECT_SECONDS, SILENCE_SECONDS
from kms_pipeline.storage.other import Other


class Web(Other):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._folder, _, self._query = location.partition("?")
        conceal(self._query)  # A signed link is as good as a password.
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
        self._mounted = fsspec.filesystem("http", client_kwargs={"timeout": timeout, "trust_env": True}), ""

    def _path(self, name: str) -> str:
        return f"{self._folder.rstrip('/')}/{quote(name)}{'?' * bool(self._query)}{self._query}"

    def _list(self, folder: str) -> list[str]:
        raise UsageError(f"{self.label} cannot be listed. Name its files with no '*'.")

    def exists(self) -> bool:
        return True

    def _facts(self, name: str) -> dict[str, Any]:
        try:
            return super()._facts(name)
        except FileNotFoundError as error:
            # fsspec calls every fault a missing file, an outage too.
            status = getattr(error.__cause__, "status", None)
            if status in (404, 410):
                raise
            fault = PermissionError if status in (401, 403) else ConnectionError
            raise fault(f"the server answers {status}" if status else "no answer from the server") from None

    def read(self, name: str) -> Iterator[bytes]:
        # As one stream: not every server can send a range.
        with self._explained("read", name), self._system.open(self._path(name), "rb", block_size=0) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
