"""The private cluster: a PostgreSQL server of the project's own, for when no warehouse is named."""

import fcntl
import hashlib
import os
import re
import socket
import stat
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kms_pipeline.cluster import data_directory
from kms_pipeline.cluster.data_directory import DATABASE, ROLE
from kms_pipeline.cluster.programs import Account, find_programs
from kms_pipeline.spec.errors import KmsError, TransientError

PORT = 5432  # It only names the socket file.
START_SECONDS = 600  # Recovery after a crash may replay gigabytes.
UNSEEN_SECONDS = 10
MAX_LOG_BYTES = 10_000_000
# PostgreSQL's bug 17731: a crash just after an unlogged table was emptied fails the first recovery.
_FAILS_ONCE = re.compile(r'could not create file "base/.*File exists')


def start(state_dir: Path, settings: Mapping[str, str] | None = None) -> str:
    """The URL of the running cluster. `settings` go into the postgresql.conf of one that is made now."""
    cluster = _Cluster(state_dir)
    with _explained(cluster):
        if not cluster.is_ready():
            cluster.folder.parent.mkdir(parents=True, exist_ok=True)
            cluster.folder.mkdir(mode=0o700, exist_ok=True)
            with cluster.exclusive():
                cluster.bring_up(settings or {})
    return f"postgresql://{ROLE}@/{DATABASE}?host={cluster.sockets}&port={PORT}"


def stop(state_dir: Path) -> bool:
    """Stops the cluster. Returns False if it was not running."""
    cluster = _Cluster(state_dir)
    with _explained(cluster):
        if not cluster.folder.exists():
            return cluster.shut_down()  # A server outlives its deleted project by up to a minute.
        with cluster.exclusive():
            return cluster.shut_down()


class _Cluster:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir.resolve() / "postgres"
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._pid_file = self.data / "postmaster.pid"
        # Every process of the server inherits a lock on this file. Unlike a pid file, a lock
        # ends with its holders, follows a folder that is moved, and is not copied.
        self._running = self.folder / "running.lock"
        # A socket's path holds about 100 bytes, and TMPDIR differs between a shell and cron.
        self.sockets = Path("/tmp", f"kms-{hashlib.sha256(bytes(self.folder)).hexdigest()[:16]}")
        self._socket = self.sockets / f".s.PGSQL.{PORT}"

    @property
    def _name(self) -> str:
        """Shown in the title of each process. It stays when the folder is moved, and a copy has another."""
        status = self.data.stat()
        return f"kms-{status.st_dev:x}-{status.st_ino:x}"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One command at a time starts or stops the server."""
        with (self.folder / "turn.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_ready(self) -> bool:
        return self._has_processes() and self._ping() is True

    def bring_up(self, settings: Mapping[str, str]) -> None:
        if self._await_recovery():
            return
        self.shut_down()
        account = Account.for_data(self.data)
        major = data_directory.major_of(self.data)
        programs = find_programs(account, major)
        if major is None:
            data_directory.create(self.data, programs, account, settings)
        data_directory.set_owner(self.data, account)
        self._make_socket_folder(account)
        self._launch(programs, account)

    def shut_down(self) -> bool:
        """Ends this data's server, and one of a moved or deleted project that still has this socket."""
        from kms_pipeline.cluster.processes import end_backends, end_servers, is_started_by_hand

        ended = end_servers(f"unix_socket_directories={self.sockets}")
        # More than one pass: a process that is just starting or ending cannot be recognised by its title.
        deadline = time.monotonic() + UNSEEN_SECONDS
        while self._has_processes():
            if self.data.exists() and end_servers(f"cluster_name={self._name}") | end_backends(self._name):
                ended, deadline = True, time.monotonic() + UNSEEN_SECONDS
            elif time.monotonic() > deadline:
                raise TransientError(
                    f"The private cluster in {self.folder} is in use by processes that cannot be seen "
                    "from here, such as another container's. Run 'kms db stop' there."
                )
            time.sleep(0.01)
        if self._pid_file.exists() and not is_started_by_hand(self._pid_file):
            self._pid_file.unlink()
        if self._has_own_socket_folder():
            for leftover in self.sockets.iterdir():
                leftover.unlink(missing_ok=True)
            self.sockets.rmdir()
        return ended

    def _has_processes(self) -> bool:
        try:
            with self._running.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def _ping(self) -> bool | None:
        """Whether this data's server takes connections; None if it does not listen on the socket."""
        try:
            lines = self._pid_file.read_text().splitlines()
        except FileNotFoundError:
            return None
        if str(self.sockets) not in lines or not self._has_own_socket_folder():
            return None
        return _takes_connections(self._socket)

    def _await_recovery(self) -> bool:
        """Waits while the server listens but is starting, recovering or stopping. True if it is ready."""
        deadline = time.monotonic() + START_SECONDS
        while self._has_processes() and (answer := self._ping()) is not None:
            if answer:
                return True
            if time.monotonic() > deadline:
                raise TransientError(
                    f"The private cluster takes no connections after {START_SECONDS} seconds. See {self.log}."
                )
            time.sleep(0.02)
        return False

    def _has_own_socket_folder(self) -> bool:
        try:
            status = self.sockets.lstat()
        except FileNotFoundError:
            return False
        owners = (os.geteuid(), Account.for_data(self.data).uid)
        return status.st_uid in owners and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700

    def _make_socket_folder(self, account: Account) -> None:
        try:
            self.sockets.mkdir(mode=0o700)
        except FileExistsError:
            raise KmsError(
                f"{self.sockets} is for the private cluster's socket, but others can use it. Remove it."
            ) from None
        if not account.is_caller:
            os.chown(self.sockets, account.uid, account.gid)

    def _launch(self, programs: Path, account: Account, *, is_retry: bool = False) -> None:
        if self.log.exists() and self.log.stat().st_size > MAX_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".log.1"))
        fixed = {
            "cluster_name": self._name,
            "listen_addresses": "",
            "port": PORT,
            "unix_socket_directories": self.sockets,
            "unix_socket_permissions": "0700",
        }
        options = [word for name, value in fixed.items() for word in ("-c", f"{name}={value}")]
        with (
            self._running.open("a") as lock,
            self.log.open("ab") as log,
            data_directory.path_for(self.data, account) as (data, descriptors),
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            log_start = log.tell()
            # The shell ends at once, so the server is neither the caller's child nor in its process group.
            server = [str(programs / "postgres"), "-D", str(data), *options]
            account.run(
                *("/bin/sh", "-c", '"$@" &', "sh", *server),
                stdout=log,
                pass_fds=[lock.fileno(), *descriptors],
                start_new_session=True,
            )
        deadline = time.monotonic() + START_SECONDS
        while not self._await_recovery():
            if not self._has_processes() or time.monotonic() > deadline:
                lines = self.log.read_bytes()[log_start:].decode(errors="replace").strip().splitlines()
                if not is_retry and any(map(_FAILS_ONCE.search, lines)):
                    self._launch(programs, account, is_retry=True)
                    return
                last_lines = "\n".join(lines[-8:]).replace(data, str(self.data))
                raise KmsError(f"The private cluster does not start. From {self.log}:\n{last_lines}")
            time.sleep(0.01)


def _takes_connections(path: Path) -> bool | None:
    """Does what pg_isready does, without the cost of a process or of importing a driver."""
    greeting = struct.pack("!hh", 3, 0) + f"user\0{ROLE}\0database\0{DATABASE}\0\0".encode()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        try:
            connection.connect(str(path))
            connection.sendall(struct.pack("!i", len(greeting) + 4) + greeting)
            answer = connection.recv(4096)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        except (ConnectionError, TimeoutError, BlockingIOError):
            return False
    # Any refusal but "cannot connect now" is for the real connection to report.
    return bool(answer) and b"C57P03\0" not in answer


@contextmanager
def _explained(cluster: _Cluster) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Run as the user who made it" if isinstance(error, PermissionError) else "Fix that"
        raise KmsError(
            f"Cannot use the private cluster at {error.filename or cluster.folder}: {error.strerror}. "
            f"{remedy}, or name another warehouse in KMS_WAREHOUSE_URL."
        ) from None
