"""Finds PostgreSQL's server programs, and the account that runs them."""

import os
import pwd
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kms_pipeline.cluster import conda
from kms_pipeline.spec.errors import KmsError

OLDEST = 15
FETCHED = 18

# Packagers keep the server programs off PATH.
_USUAL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/libexec/postgresql*",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def for_data(cls, data: Path) -> "Account":
        """The caller. PostgreSQL refuses root, who acts as the data's owner instead, or else as nobody."""
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        if data.exists() and (status := data.stat()).st_uid != 0:
            return cls(status.st_uid, status.st_gid)
        try:
            nobody = pwd.getpwnam("nobody")
        except KeyError:
            raise KmsError(
                "PostgreSQL does not run as root, and this machine has no user 'nobody'. Run as a plain user."
            ) from None
        return cls(nobody.pw_uid, nobody.pw_gid)

    @property
    def is_caller(self) -> bool:
        return self.uid == os.geteuid()

    def run(self, *command: str | Path, **options: Any) -> "subprocess.CompletedProcess[str]":
        """The child gets none of the caller's secrets, PG* variables, pipes or working folder."""
        kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        usual: dict[str, Any] = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        if not self.is_caller:
            usual |= {"user": self.uid, "group": self.gid, "extra_groups": []}
        environment = kept | {"LC_ALL": "C", "TZ": "UTC"}
        return subprocess.run(
            command, cwd="/", env=environment, text=True, errors="replace", **usual | options
        )


def find_programs(account: Account, major: int | None) -> Path:
    """The folder of `postgres` and `initdb`: of this major version, or else of the newest installed."""
    if given := os.environ.get("KMS_POSTGRES_BIN"):
        return _check_given(Path(given).resolve(), account, major)
    for folders in (_installed(), conda.fetched("postgresql")):
        versions = {folder: _major(folder, account) or 0 for folder in dict.fromkeys(folders)}
        if usable := [f for f, version in versions.items() if version >= OLDEST and major in (None, version)]:
            return max(usable, key=versions.__getitem__)
    folder = conda.fetch("postgresql", major or FETCHED)
    if not _major(folder, account):
        raise KmsError(
            f"The user {account.uid} cannot run {folder}/postgres. Delete {folder.parent} to fetch it again, "
            "or name a folder that this user can reach in KMS_CACHE_DIR."
        )
    return folder


def _check_given(folder: Path, account: Account, major: int | None) -> Path:
    version = _major(folder, account)
    if not version:
        whom = "" if account.is_caller else f" that the server's user ({account.uid}) can run"
        raise KmsError(
            f"KMS_POSTGRES_BIN: {folder} holds no 'postgres' and 'initdb'{whom}. Correct or unset it."
        )
    if version < OLDEST:
        raise KmsError(f"KMS_POSTGRES_BIN: {folder} is PostgreSQL {version}. Name {OLDEST} or newer.")
    if major not in (None, version):
        raise KmsError(
            f"KMS_POSTGRES_BIN: {folder} is PostgreSQL {version}, but {major} made the private cluster. "
            f"Name the programs of {major}, or unset it."
        )
    return folder


def _installed() -> Iterator[Path]:
    for folder in os.get_exec_path():
        if os.access(program := Path(folder, "postgres"), os.X_OK):
            yield program.resolve().parent
    for pattern in _USUAL_FOLDERS:
        yield from Path("/").glob(pattern)


def _major(folder: Path, account: Account) -> int | None:
    """None unless the account can run the programs there."""
    if not os.access(folder / "initdb", os.X_OK):
        return None
    try:
        answer = account.run(folder / "postgres", "--version").stdout
    except OSError:
        return None
    match = re.search(r"\(PostgreSQL\) (\d+)", answer)
    return int(match[1]) if match else None
