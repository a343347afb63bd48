"""`kms validate`, with and without --warehouse."""

import json
import uuid

import pytest
from sqlalchemy import make_url
from typer.testing import CliRunner

from kms_pipeline.cli import app
from kms_pipeline_tests.feed import loaded

ORDERS = "tables: {orders: {file: 'orders_{date}.csv', columns: {id: bigint}}}"


def validate(feed, *flags, status):
    result = CliRunner().invoke(
        app, ["validate", "--project", str(feed.root), *flags], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in flags else result.output


def findings(feed, status):
    report = validate(feed, "--warehouse", "--json", status=status)
    assert report["valid"] is not status
    return [
        (check["subject"], check["status"], check["message"])
        for check in report["checks"]
        if check["status"] != "ok"
    ]


@pytest.fixture
def loader(feed):
    """A role that may log in, and that the project connects as. `feed.execute` stays the superuser's."""
    name = f"loader_{uuid.uuid4().hex[:8]}"
    feed.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'swordfish'")
    url = make_url(feed.url).set(username=name, password="swordfish")
    return name, url.render_as_string(hide_password=False)


def test_five_errors_are_all_shown_also_as_json(feed):
    feed.topic(
        """
        timezone: Berlin
        tables:
          orders:
            file: orders.csv
            histroy: false
            key: idd
            depends_on: [export]
            columns: {id: bigint, total: money}
        """
    )
    report = validate(feed, "--json", status=2)
    assert report["valid"] is False
    assert [(error["file"], error["line"]) for error in report["errors"]] == [
        ("topics/t.yaml", line) for line in (5, 9, 10, 11, 12)
    ]
    shown = feed.kms("validate", status=2).stderr.splitlines()
    assert shown == ["{file}:{line}: {message}".format(**error) for error in report["errors"]]


def test_a_warning_is_shown_and_does_not_fail(feed):
    feed.topic(f"{ORDERS}\nworkflows: {{odd: {{sql: SELECT * FROM t_stage.orders}}}}")
    (warning,) = validate(feed, "--json", status=0)["warnings"]
    assert "odd" in warning and f"Warning: {warning}" in validate(feed, status=0)


def test_a_project_that_can_load_passes_and_nothing_is_created(feed):
    feed.topic(ORDERS, days=1)
    feed.deliver("orders", 1, "id", "1")
    output = validate(feed, "--warehouse", status=0)
    assert "ok      source of t/orders" in output and output.endswith("The project is ready to load.\n")
    assert (feed.value("SELECT to_regnamespace('etl')"), (feed.root / "archive").exists()) == (None, False)


def test_the_statements_that_it_names_let_a_new_role_load(feed, loader, monkeypatch):
    (role, url), database = loader, make_url(feed.url).database
    feed.topic(ORDERS, days=1)
    feed.deliver("orders", 1, "id", "1")
    feed.execute(f"REVOKE TEMPORARY ON DATABASE {database} FROM public; CREATE SCHEMA t_raw")
    monkeypatch.setenv("KMS_WAREHOUSE_URL", url)
    lacking = findings(feed, 1)
    assert [subject for subject, _, _ in lacking] == ["role"] * 3
    for _, _, message in lacking:
        feed.execute(message.partition("Run: ")[2])
    assert findings(feed, 0) == []
    feed.close()
    loaded(feed.run())
    assert feed.rows("SELECT current_user, id FROM t_raw.orders") == [(role, 1)]


def test_the_tables_of_another_role_and_the_servers_limits_are_named(feed, loader, monkeypatch):
    role, url = loader
    feed.settings("readers: {analysts: raw}")
    feed.topic(ORDERS, days=1)
    feed.deliver("orders", 1, "id", "1")
    loaded(feed.run())
    feed.execute(
        f"ALTER ROLE {role} CONNECTION LIMIT 6; ALTER ROLE {role} SET default_transaction_read_only = on"
    )
    monkeypatch.setenv("KMS_WAREHOUSE_URL", url)
    output = validate(feed, "--warehouse", status=1)
    assert "error   server: default_transaction_read_only is on" in output
    assert "warning server: A run may take 8 connections, but the role's CONNECTION LIMIT is 6" in output
    assert "error   role: The role does not own etl." in output
    assert "warning role: The role 'analysts' under 'readers' does not exist" in output
    assert "swordfish" not in output


def test_each_source_and_the_archive_are_checked_even_if_the_warehouse_is_down(feed, monkeypatch):
    feed.settings("archive: kms.yaml/archive")
    feed.write("deliveries/fine.csv", "id")
    feed.write("api.py", "import no_such_package")
    feed.topic(
        f"""
        tables:
          fine: {{file: fine.csv, columns: {{id: text}}}}
          mistyped: {{file: Fine.csv, columns: {{id: text}}}}
          lost: {{file: a.csv, source: mount, columns: {{id: text}}}}
          lost_too: {{file: b.csv, source: mount, columns: {{id: text}}}}
          queried: {{query: {{url: "{feed.url}", sql: SELECT id FROM nowhere}}, columns: {{id: text}}}}
          fetched: {{fetch: "api:rows", columns: {{id: text}}}}
        """
    )
    monkeypatch.setenv("KMS_WAREHOUSE_URL", f"postgresql://etl@/dwh?host={feed.root}")
    causes = {
        "warehouse": "Cannot reach the warehouse",
        "source of t/mistyped": "There is no file deliveries/Fine.csv (but there is fine.csv)",
        "source of t/lost": "mount is not there",
        "source of t/lost_too": "Not tried, because the source of t/lost is the same",
        "source of t/queried": 'relation "nowhere" does not exist',
        "source of t/fetched": "cannot load api:rows: ModuleNotFoundError at api.py:1",
        "archive": "Cannot write in",
    }
    found = {subject: message for subject, _, message in findings(feed, 1)}
    assert found.keys() == causes.keys()
    assert all(cause in found[subject] for subject, cause in causes.items()), found


def test_a_remote_archive_is_written_to_and_read(feed):
    archive = f"memory://{uuid.uuid4().hex}"
    feed.settings(f"archive: {archive}")
    assert f"ok      archive: {archive}" in validate(feed, "--warehouse", status=0)


def test_a_warehouse_of_a_newer_release_fails_the_check(feed):
    feed.topic(ORDERS, days=1)
    feed.deliver("orders", 1, "id", "1")
    loaded(feed.run())
    assert findings(feed, 0) == []
    feed.execute("UPDATE etl.alembic_version SET version_num = '9999'")
    [(subject, _, message)] = findings(feed, 1)
    assert subject == "warehouse" and "newer release" in message
