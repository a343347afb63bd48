"""The private cluster's data folder: creating it, and giving it to the server's account."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kms_pipeline.cluster.programs import Account
from kms_pipeline.spec.errors import KmsError

ROLE = DATABASE = "kms"

_MB = 2**20
# Sorting by bytes is the fastest and never changes with the C library, yet upper('ä') needs a real locale.
_CHARACTER_LOCALES = ("C.UTF-8", "en_US.UTF-8", "C")
# The socket's folder admits its owner alone, so the owner's role needs no password.
_ACCESS = f"""\
local all         {ROLE} trust
local replication {ROLE} trust
local all         all scram-sha-256
local replication all scram-sha-256
"""


def major_of(data: Path) -> int | None:
    """The version that made this folder; None if it is not made yet."""
    if not data.exists():
        return None
    try:
        return int((data / "PG_VERSION").read_text())
    except (FileNotFoundError, ValueError):
        raise KmsError(
            f"{data} is damaged: it has no readable PG_VERSION. "
            f"Restore it, or delete {data.parent} to start with an empty warehouse."
        ) from None


@contextmanager
def path_for(data: Path, account: Account) -> Iterator[tuple[str, list[int]]]:
    """A path by which the account gets to the data, and the descriptors that its process needs for that.

    The folders above may be closed to it, as root's home is. An open descriptor leads to this one folder
    and loosens no permission, and the data stays in the project, to be moved and deleted with it.
    """
    if account.is_caller or not Path("/proc/self/fd").is_dir():
        yield str(data), []
        return
    descriptor = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}", [descriptor]
    finally:
        os.close(descriptor)


def set_owner(data: Path, account: Account) -> None:
    """A copy has the owner and the mode of whoever copied it, and PostgreSQL insists on its own."""
    if data.stat().st_uid != account.uid:
        # The top comes last, so that an interrupted pass is repeated.
        for path in (*data.rglob("*"), data):
            os.chown(path, account.uid, account.gid, follow_symlinks=False)
    data.chmod(0o700)


def create(data: Path, programs: Path, account: Account, settings: Mapping[str, str]) -> None:
    """The folder appears whole or not at all."""
    for abandoned in data.parent.glob("draft-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=data.parent))
    set_owner(draft, account)
    with path_for(draft, account) as (path, descriptors):

        def run(program: str, *arguments: str, statement: str = "") -> str | None:
            child = account.run(programs / program, *arguments, input=statement, pass_fds=descriptors)
            return child.stdout.strip() if child.returncode else None

        initdb = ["-D", path, "-U", ROLE, "--auth=reject", "--encoding=UTF8", "--locale=C"]
        if settings.get("fsync") == "off":
            initdb.append("--no-sync")
        for locale in _CHARACTER_LOCALES:
            failure = run("initdb", *initdb, f"--lc-ctype={locale}")
            if not failure or "locale" not in failure.partition("error:")[2]:
                break
        if not failure:
            chosen = {**tuning(), **settings}
            if run("postgres", "-C", "wal_compression", "-D", path, "-c", "wal_compression=lz4"):
                del chosen["wal_compression"]  # It was built without lz4.
            lines = "".join(f"{name} = '{value}'\n" for name, value in chosen.items())
            _write(draft / "postgresql.conf", lines, mode="a")
            _write(draft / "pg_hba.conf", _ACCESS, mode="w")
            alone = ["--single", "-D", path, "-c", "exit_on_error=on", "postgres"]
            failure = run("postgres", *alone, statement=f"CREATE DATABASE {DATABASE}\n")
    if failure:
        shutil.rmtree(draft, ignore_errors=True)
        raise KmsError(
            f"Cannot create the private cluster in {data.parent}. PostgreSQL says:\n{failure}\n"
            "Fix that, or name another warehouse in KMS_WAREHOUSE_URL."
        )
    draft.rename(data)


def _write(path: Path, text: str, mode: str) -> None:
    with path.open(mode) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def tuning() -> dict[str, str]:
    """For bulk loads on a machine that does other work too. Commits stay durable."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // _MB
    settings = {
        "shared_buffers": f"{min(max(memory // 16, 128), 1024)}MB",
        "work_mem": "32MB",
        "maintenance_work_mem": "256MB",
        "wal_buffers": "32MB",
        "wal_compression": "lz4",  # Scattered updates of a large table log each page whole.
        # The background writers keep up with a load, on another core, so that it need not write for itself.
        "wal_writer_delay": "10ms",
        "bgwriter_delay": "20ms",
        "bgwriter_lru_maxpages": "1000",
        "bgwriter_lru_multiplier": "4",
        "max_wal_size": "4GB",
        "checkpoint_timeout": "15min",
        "random_page_cost": "1.1",
        "jit": "off",  # Compiling costs more than it saves on statements that run once.
        "max_connections": "200",  # Each of Dagster's processes keeps a pool.
        "max_locks_per_transaction": "256",  # A correction touches all tables of a group at once.
        "log_checkpoints": "off",
    }
    # Containers get 64 MB there, which one parallel join outgrows.
    if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").total < 1024 * _MB:
        settings["dynamic_shared_memory_type"] = "sysv"
    return settings
