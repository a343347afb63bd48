"""A real Citus cluster on loopback: a coordinator and two workers, from the programs in KMS_TEST_CITUS_BIN."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg2

from kms_pipeline.cluster.programs import Account

PROGRAMS = os.environ.get("KMS_TEST_CITUS_BIN")
WITHOUT_PROGRAMS = "no Citus: name the folder of a PostgreSQL's programs that has it in KMS_TEST_CITUS_BIN"
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_preload_libraries": "citus",
    "citus.enable_statistics_collection": "off",
    "citus.node_conninfo": "sslmode=disable",
    "citus.local_hostname": "127.0.0.1",
}


class Node:
    def __init__(self, data, port, account):
        self.data, self.port, self._account, self._process = data, port, account, None

    def url(self, role="postgres", database="dwh"):
        return f"postgresql://{role}@127.0.0.1:{self.port}/{database}"

    def query(self, sql, database="dwh"):
        """As the superuser."""
        with closing(psycopg2.connect(self.url(database=database))) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def create(self, settings):
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        made = self._account.run(Path(PROGRAMS, "initdb"), "-D", self.data, *options)
        assert made.returncode == 0, made.stdout
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(
                f"{name} = '{value}'\n" for name, value in (settings | {"port": self.port}).items()
            )

    def start(self):
        account, log = self._account, self.data.with_suffix(".log")
        switch = {} if account.is_caller else {"user": account.uid, "group": account.gid, "extra_groups": []}
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [Path(PROGRAMS, "postgres"), "-D", self.data],
                cwd="/",
                env={"LC_ALL": "C", "TZ": "UTC"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **switch,
            )
        while True:
            assert self._process.poll() is None, log.read_text()
            with suppress(psycopg2.OperationalError):
                self.query("SELECT", "postgres")
                return
            time.sleep(0.05)

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def cpu_seconds(self):
        """Of all its processes so far, also of those that have ended."""
        server = psutil.Process(self._process.pid)
        while True:
            children = server.children()
            with suppress(psutil.NoSuchProcess):
                seconds = sum(sum(process.cpu_times()[:4]) for process in (server, *children))
                # A child that ends meanwhile hands its time to the server, whose own may have been read already.
                if server.children() == children:
                    return seconds

    def kill(self):
        """As a power cut does: no process of the server gets to say goodbye."""
        if not self.is_running:
            return
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        for send in (psutil.Process.suspend, psutil.Process.kill):
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    send(child)
        server.kill()
        self._process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def stop(self):
        """At once, but so that it frees its shared memory."""
        if self.is_running:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()


class Nodes:
    def __init__(self, coordinator, *workers):
        self.coordinator, self.workers, self.all = coordinator, workers, (coordinator, *workers)
        self.url = coordinator.url("etl")

    def join(self):
        """The steps of the manual."""
        for node in self.all:
            node.query("CREATE DATABASE dwh", "postgres")
            node.query("CREATE EXTENSION citus")
        self.coordinator.query(f"SELECT citus_set_coordinator_host('127.0.0.1', {self.coordinator.port})")
        for worker in self.workers:
            self.coordinator.query(f"SELECT citus_add_node('127.0.0.1', {worker.port})")
        self.coordinator.query("CREATE ROLE etl LOGIN")
        self.coordinator.query("GRANT CREATE, TEMPORARY ON DATABASE dwh TO etl")
        self.coordinator.query("GRANT EXECUTE ON FUNCTION recover_prepared_transactions() TO etl")

    def empty(self):
        for node in self.all:
            if not node.is_running:
                node.start()
        query = self.coordinator.query
        query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'kms'")
        query("SELECT recover_prepared_transactions()")
        for (schema,) in query("SELECT oid::regnamespace FROM pg_namespace WHERE nspowner = 'etl'::regrole"):
            query(f"DROP SCHEMA {schema} CASCADE")


@contextmanager
def citus(settings, parent=None):
    with tempfile.TemporaryDirectory(prefix="kms-citus-", dir=parent) as name, ExitStack() as running:
        account = Account.for_data(Path(name))
        os.chown(name, account.uid, account.gid)
        with ExitStack() as probes:
            ports = [
                probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for _ in range(3)
            ]
        nodes = Nodes(*(Node(Path(name, f"node{n}"), port, account) for n, port in enumerate(ports)))
        for node in nodes.all:
            node.create(_SETTINGS | settings)
            running.callback(node.stop)
            node.start()
        nodes.join()
        yield nodes
