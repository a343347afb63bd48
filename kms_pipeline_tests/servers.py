"""Real PgBouncer and MariaDB servers, which a test starts on loopback and ends again."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from sqlalchemy import URL, make_url

from kms_pipeline.cluster.programs import Account


def _program(name, package):
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {name}: install {package}")


@contextmanager
def _workplace():
    """A folder, a free port, and how to run a program there. As PostgreSQL does, these servers refuse root."""
    with tempfile.TemporaryDirectory(prefix="kms-tests-") as name, socket.socket() as probe:
        folder = Path(name)
        account = Account.for_data(folder)
        os.chown(folder, account.uid, account.gid)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        switch = {} if account.is_caller else {"user": account.uid, "group": account.gid, "extra_groups": []}
        yield folder, port, {"cwd": folder, **switch}


@contextmanager
def _running(command, port, options):
    log = options["cwd"] / "output.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        while True:
            assert server.poll() is None, log.read_text()
            with suppress(ConnectionError), closing(socket.create_connection(("127.0.0.1", port))):
                break
            time.sleep(0.02)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def pgbouncer(database_url, mode, settings=""):
    """Yields the URL of that database behind a PgBouncer with its default settings."""
    program, target = _program("pgbouncer", "pgbouncer"), make_url(database_url)
    with _workplace() as (folder, port, options):
        (folder / "users.txt").write_text(f'"{target.username}" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.query['host']} port={target.query['port']}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users.txt\npool_mode = {mode}\n{settings}\n"
        )
        for file in folder.iterdir():
            file.chmod(0o644)
        with _running([program, "pgbouncer.ini"], port, options):
            yield str(URL.create("postgresql", target.username, None, "127.0.0.1", port, target.database))


@contextmanager
def mariadb():
    """Yields the URL of an empty database. The server runs in UTC and, as Debian's does, knows no zone names."""
    program = _program("mariadbd", "mariadb-server-core")
    with _workplace() as (folder, port, options):
        command = [program, "--no-defaults", f"--datadir={folder}", f"--tmpdir={folder}", "--socket=socket"]
        command += [
            "--bind-address=127.0.0.1",
            f"--port={port}",
            "--skip-grant-tables",
            "--skip-name-resolve",
        ]
        command += [
            "--default-time-zone=+00:00",
            "--character-set-server=utf8mb4",
            "--innodb-log-file-size=4M",
        ]
        (folder / "crm").mkdir()
        os.chown(folder / "crm", folder.stat().st_uid, folder.stat().st_gid)
        with _running(command, port, options):
            yield f"mysql+pymysql://etl@127.0.0.1:{port}/crm"
