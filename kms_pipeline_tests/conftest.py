"""What all tests share: a real PostgreSQL, a browser, and an environment that nothing leaks into."""

import os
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

if TYPE_CHECKING:
    from playwright.sync_api import Page

pytest_plugins = ["kms_pipeline_tests.feed"]

CHECKOUT = Path(__file__).resolve().parent.parent
SHARED_DATA = Path(os.environ.get("KMS_TEST_DATA") or CHECKOUT.parent / "shared" / "data").resolve()

# These say which programs the tests run on, not what a project does.
_MACHINE_SETTINGS = ("KMS_TEST_", "KMS_POSTGRES_BIN", "KMS_CACHE_DIR", "KMS_CONDA_CHANNEL")
_SERVER_SETTINGS = {
    "fsync": "off",
    "wal_level": "logical",
    "shared_buffers": "128MB",
    "max_wal_size": "1GB",
    "max_replication_slots": "40",
    "max_wal_senders": "20",
}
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
    with tempfile.TemporaryDirectory(prefix="kms-tests-") as folder:
        try:
            yield cluster.start(Path(folder), _SERVER_SETTINGS)
        finally:
            cluster.stop(Path(folder))


@pytest.fixture
def database_url(server_url: str) -> Iterator[str]:
    """An empty database of this test's own."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    _execute(server_url, f"CREATE DATABASE {name}")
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
