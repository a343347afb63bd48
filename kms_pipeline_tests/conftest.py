"""What all tests share: a real PostgreSQL, a browser, and an environment that nothing leaks into."""

import gc
import os
import runpy
import shutil
import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import psycopg2
import pytest

from kms_pipeline import cluster
from kms_pipeline.cluster import conda
from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.commands import STARTUP

if TYPE_CHECKING:
    from playwright.sync_api import Page

pytest_plugins = ["kms_pipeline_tests.feed"]

CHECKOUT = Path(__file__).resolve().parent.parent
SHARED_DATA = Path(os.environ.get("KMS_TEST_DATA") or CHECKOUT.parent / "shared" / "data").resolve()

# These say which programs the tests run on, not what a project does.
_MACHINE_SETTINGS = ("KMS_TEST_", "KMS_POSTGRES_BIN", "KMS_CACHE_DIR", "KMS_CONDA_CHANNEL")
_SERVER_SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_init_zero": "off",
    "wal_writer_delay": "200ms",
    "bgwriter_lru_maxpages": "0",
    "bgwriter_delay": "10s",
    "wal_level": "logical",
    "shared_buffers": "128MB",
    "max_wal_size": "256MB",
    "max_replication_slots": "40",
    "max_wal_senders": "20",
}
# These start first, so that no worker is left with one of them when the others have ended.
_LONG_FILES = (
    "defs/test_browser.py",
    "defs/test_up.py",
    "defs/test_on_call.py",
    "runner/test_broken_statements.py",
    "defs/test_workers.py",
    "test_upgrade.py",
    "runner/test_any_sequence.py",
    "runner/test_real_feeds.py",
    "faults/test_crowd.py",
    "test_manual.py",
)
_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"


def pytest_configure() -> None:
    """Before any fixture, so that those of a module or a session see a clean environment too."""
    for name in _project_settings():
        del os.environ[name]
    if programs := os.environ.get("KMS_TEST_POSTGRES_BIN"):
        os.environ["KMS_POSTGRES_BIN"] = programs
    # A background job of a shell ignores SIGINT, and so would each command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle ones spin at each import of NumPy.
    runpy.run_path(str(STARTUP / "sitecustomize.py"))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    places = {Path(__file__).parent / name: place for place, name in enumerate(_LONG_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))
    gc.freeze()


def _project_settings() -> list[str]:
    return [
        name
        for name in os.environ
        if name.startswith(("KMS_", "DAGSTER_HOME", "AWS_", "FSSPEC_"))
        and not name.startswith((*_MACHINE_SETTINGS, "AWS_EC2_METADATA_DISABLED"))
    ]


@pytest.fixture(autouse=True)
def clean_environment() -> Iterator[None]:
    """Commands that run in this process set variables, which must not reach the next test."""
    before = dict(os.environ)
    for name in _project_settings():
        del os.environ[name]
    yield
    for name in _project_settings():
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if name != "PYTEST_CURRENT_TEST"})


@pytest.fixture(scope="session")
def server_url() -> Iterator[str]:
    """A superuser's URL. Roles that a test creates log in with their password."""
    with tempfile.TemporaryDirectory(prefix="kms-tests-", dir=_memory_folder()) as folder:
        try:
            yield cluster.start(Path(folder), _SERVER_SETTINGS)
        finally:
            cluster.stop(Path(folder))


def _memory_folder() -> Path | None:
    """Much of a test's time in the server goes into making and removing small files."""
    folder = Path("/dev/shm")
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 8 * 2**30 else None


@pytest.fixture
def database_url(server_url: str) -> Iterator[str]:
    """An empty database of this test's own."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    _execute(server_url, f"CREATE DATABASE {name} STRATEGY FILE_COPY")
    yield server_url.replace("/kms?", f"/{name}?")
    _execute(server_url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def _execute(url: str, statement: str) -> None:
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        connection.cursor().execute(statement)


@pytest.fixture(scope="session")
def shared_data() -> Path:
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the real sample files are not in {SHARED_DATA}; name their folder in KMS_TEST_DATA")
    return SHARED_DATA


@pytest.fixture(scope="session")
def redis_server_path() -> str:
    try:
        return shutil.which("redis-server") or str(conda.fetch("redis-server", 8) / "redis-server")
    except KmsError as error:
        _lacking(f"redis-server is not on PATH. {error}")
        raise


@pytest.fixture(scope="session")
def chromium_path() -> str:
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if path := shutil.which(name):
            return path
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = playwright.chromium.executable_path
    if not Path(path).exists():
        _lacking("no browser: install chromium, or run '.venv/bin/playwright install chromium'")
    return path


def _lacking(reason: str) -> None:
    """CI installs all that the tests need, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def browser_page(chromium_path: str) -> Iterator["Page"]:
    """Per test: while Playwright is open, its event loop keeps `asyncio.run` from working in this thread."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = [*_CHROMIUM_FLAGS, _LOOPBACK_ONLY]
        with closing(playwright.chromium.launch(executable_path=chromium_path, args=flags)) as browser:
            yield browser.new_page(viewport={"width": 1440, "height": 1000})
