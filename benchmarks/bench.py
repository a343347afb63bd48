"""The workbench: one PostgreSQL, and contenders that each have a database on it."""

import compileall
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryFile

import psycopg2
from sqlalchemy import make_url

from kms_pipeline import cluster

HERE = Path(__file__).parent
FOLDER = HERE.parent / ".bench"
KMS = Path(sys.executable).with_name("kms")
DLT = "dlt[postgres,parquet]==1.31.0"
RELEASE = "b381e41"
START = date(2024, 1, 1)

TABLE = """
    file: "{name}_{{date}}.csv"
    key: [order_id]
    delivery: {delivery}
    duplicates: {{keep: last, order_by: updated_at}}
    columns:
      order_id: bigint
      customer_id: bigint
      travel_on: date
      price: numeric(10,2)
      status: text
      description: text
      updated_at: timestamptz
    refined:
      columns: {{net: "round(price / 1.19, 2)", cancelled: status = 'cancelled'}}
"""


def day(number):
    return START + timedelta(days=number)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


class Bench:
    def __enter__(self):
        self.work = FOLDER / "work"
        cluster.stop(self.work / "server")
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(parents=True)
        self.url = cluster.start(self.work / "server")
        return self

    def __exit__(self, *_):
        cluster.stop(self.work / "server")
        shutil.rmtree(self.work)

    def database(self, name):
        query(self.url, f"CREATE DATABASE {name}")
        return make_url(self.url).set(database=name).render_as_string(hide_password=False)

    def folder(self, name):
        (self.work / name).mkdir()
        return self.work / name


def query(url, sql):
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else None


class Contender:
    refined = None

    def __init__(self, bench, name, files, delivery="delta"):
        self.url, self.folder, self.files = bench.database(name), bench.folder(name), files
        self.delivery = delivery

    def file(self, number):
        return self.files / f"orders_{day(number)}.csv"

    def settle(self):
        """What a server does between two nights, so that nobody pays for another's leftovers."""
        query(self.url, "VACUUM ANALYZE")
        query(self.url, "CHECKPOINT")

    def environment(self):
        return {k: v for k, v in os.environ.items() if not k.startswith(("KMS_W", "KMS_D", "KMS_PR"))}

    def timed(self, *command, stdin=subprocess.DEVNULL, **variables):
        """One whole command. The memory is the client's peak, without the server's."""
        with TemporaryFile("w+") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-S", "-c", _MEASURED, *map(str, command)],
                cwd=self.folder,
                stdin=stdin,
                stdout=output,
                stderr=output,
                env=self.environment() | variables,
            )
            process.wait()
            seconds = time.perf_counter() - started
            output.seek(0)
            text = output.read()
        if process.returncode:
            sys.exit(f"{command[0]} failed:\n{text}")
        return Cost(seconds, int(text.split()[-1]) / (1024**2 if sys.platform == "darwin" else 1024))

    def checksum(self):
        row = (
            "(order_id, customer_id, travel_on, price, status, description, updated_at, net, cancelled)::text"
        )
        return query(self.url, f"SELECT count(*), sum(hashtextextended({row}, 0)) FROM {self.refined}")[0]


# A child starts out with its parent's peak of memory, so a small process stands between the two.
_MEASURED = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)
"""


class Kms(Contender):
    refined = "shop_refined.orders"

    def __init__(self, bench, name, files, delivery="delta", *, start=START, tables=("orders",)):
        super().__init__(bench, name, files, delivery)
        self._server, self._start = bench.url, start
        (self.folder / "topics").mkdir()
        (self.folder / "kms.yaml").write_text(f'warehouse: "{self.url}"\n')
        spec = "".join(f"  {table}:{TABLE.format(name=table, delivery=delivery)}" for table in tables)
        (self.folder / "topics/shop.yaml").write_text(
            f'topic: shop\nstart: {start}\nsource: "{files}"\nsettle: 0\ntables:\n{spec}'
        )
        self.prepare()

    def prepare(self):
        """What precedes the first load: the logs, and Dagster's tables."""
        self.timed(KMS, "run", "--until", self._start - timedelta(days=1))

    def load_afresh(self, number):
        """Loads all days up to this one into an empty warehouse."""
        query(self._server, f"DROP DATABASE {self.folder.name} WITH (FORCE)")
        query(self._server, f"CREATE DATABASE {self.folder.name}")
        shutil.rmtree(self.folder / "archive", ignore_errors=True)
        self.prepare()
        self.settle()
        return self.load(number)

    def load(self, number):
        return self.timed(KMS, "run", "--until", day(number))

    def edit(self, change):
        topic = self.folder / "topics/shop.yaml"
        topic.write_text(change(topic.read_text()))

    def count(self, key):
        """The newest figure of this name."""
        newest = "ORDER BY data_date DESC LIMIT 1"
        return query(self.url, f"SELECT value FROM etl.monitoring_log WHERE key = '{key}' {newest}")[0][0]


class Released(Kms):
    """The release, taken from the repository's history and run on this environment's dependencies."""

    def __init__(self, bench, name, files, **options):
        self._code = bench.work / "released_code"
        if not self._code.exists():
            archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, capture_output=True)
            if archive.returncode:
                sys.exit(
                    f"The released commit {RELEASE} is not here. It takes a clone with the whole history."
                )
            subprocess.run(
                ["tar", "-x", "-C", bench.folder(self._code.name)], input=archive.stdout, check=True
            )
            compileall.compile_dir(self._code / "kms_pipeline", quiet=1)
        super().__init__(bench, name, files, **options)

    def environment(self):
        return super().environment() | {"PYTHONPATH": str(self._code)}


class ByHand(Contender):
    refined = "refined_orders"

    def load(self, number):
        [(programs,)] = query(self.url, "SELECT setting FROM pg_config WHERE name = 'BINDIR'")
        psql = shutil.which("psql", path=programs) or shutil.which("psql")
        script = HERE / ("by_hand.sql" if self.delivery == "delta" else "snapshot_by_hand.sql")
        with self.file(number).open("rb") as file:
            options = ["-Xq", "-v", "ON_ERROR_STOP=1", "-v", f"day={day(number)}", "-f", script]
            return self.timed(psql, *options, self.url, stdin=file)


class Dlt(Contender):
    refined = "shop.refined"

    def __init__(self, bench, name, files, delivery="delta"):
        super().__init__(bench, name, files, delivery)
        self.python = FOLDER / "dlt/bin/python"
        if not self.python.exists():
            subprocess.run([sys.executable, "-m", "venv", FOLDER / "dlt"], check=True)
        subprocess.run([self.python, "-m", "pip", "install", "-qqq", DLT], check=True)
        query(self.url, f"ALTER DATABASE {name} SET work_mem = '128MB'")

    def load(self, number):
        url = make_url(self.url)
        # dlt insists on a host and a password, and hands the socket's folder on from the query.
        url = url.set(host="localhost", password="unused").render_as_string(hide_password=False)
        return self.timed(
            *(self.python, HERE / "with_dlt.py", self.file(number), url, self.folder, self.delivery),
            RUNTIME__DLTHUB_TELEMETRY="false",
            DLT_DATA_DIR=str(self.folder),
        )
