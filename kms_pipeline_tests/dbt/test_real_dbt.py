"""The real dbt-postgres on the generated sources. Its pins differ from ours, so it has an environment of its own."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from psycopg2.extensions import parse_dsn

from kms_pipeline.cluster.conda import cache_folder
from kms_pipeline.spec.workflows import digest
from kms_pipeline_tests.conftest import _lacking
from kms_pipeline_tests.feed import loaded

# From 1.12 on, installing dbt-core downloads a program from outside the package index.
PACKAGES = ["dbt-core>=1.11,<1.12", "dbt-postgres>=1.11,<1.12"]


@pytest.fixture(scope="session")
def dbt_path():
    folder = cache_folder() / f"test-dbt-{digest([PACKAGES, sys.version, sys.base_prefix])}"
    python, done = folder / "bin" / "python", folder / "installed"

    def run(*arguments, check=True):
        command = [sys.executable, "-m", *arguments]
        return subprocess.run(command, check=check, capture_output=True, text=True, timeout=250)

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                run("venv", "--without-pip", folder)
                # uv is quicker, but it does not read pip's settings.
                if run("uv", "pip", "install", "--python", python, *PACKAGES, check=False).returncode:
                    run("pip", "--python", python, "install", *PACKAGES)
                done.touch()
    except (OSError, subprocess.SubprocessError) as error:
        _lacking(f"dbt-postgres cannot be installed in {folder}: {getattr(error, 'stderr', None) or error}")
    return folder / "bin" / "dbt"


def test_dbt_builds_a_model_and_tells_a_fresh_feed_from_one_that_has_stopped(feed, dbt_path):
    role, today = f"dbt_{uuid.uuid4().hex[:12]}", datetime.now(UTC).date()
    days = [today - timedelta(days=back) for back in (5, 4, 3, 2, 1)]
    feed.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; CREATE SCHEMA marts AUTHORIZATION {role}")
    feed.settings(f"readers: {{{role}: [raw, refined, logs]}}")

    def topic(name, type_="varchar(5)"):
        feed.write(
            f"topics/{name}.yaml",
            f"""
            topic: {name}
            start: {days[0]}
            settle: 0
            tables:
              order:
                file: "{name}_{{date}}.csv"
                key: [id]
                delivery: delta
                history: true
                columns: {{id: integer, item: {type_}}}
                refined: {{}}
            workflows:
              sizes: {{sql: 'SELECT count(*) AS orders FROM {name}_raw."order"'}}
            """,
        )

    # Only the first delivery of the shop changes a row.
    for name, delivered in (("shop", days), ("stopped", days[:1])):
        topic(name)
        for day in delivered:
            feed.write(f"deliveries/{name}_{day}.csv", "id,item\n1,tea\n")
    feed.run()

    server = parse_dsn(feed.url)
    target = {"type": "postgres", "user": role, "password": "secret", "schema": "marts"}
    target |= {"host": server["host"], "port": int(server["port"]), "dbname": server["dbname"]}
    feed.write("dbt/profiles.yml", yaml.safe_dump({"marts": {"target": "test", "outputs": {"test": target}}}))
    feed.write(
        "dbt/dbt_project.yml", "{name: marts, profile: marts, flags: {send_anonymous_usage_stats: false}}"
    )
    feed.write("dbt/models/sources.yml", feed.kms("dbt", "sources").stdout)
    feed.write(
        "dbt/models/items.sql",
        """
        SELECT item, (SELECT max(orders) FROM {{ source('shop_refined', 'sizes') }}) AS orders
        FROM {{ source('shop_refined', 'order') }}
        WHERE id IN (SELECT id FROM {{ source('shop_raw', 'order_hist') }})
        """,
    )

    def dbt(*arguments, status=0):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "DBT_"))}
        result = subprocess.run(
            [dbt_path, *arguments], cwd=feed.root / "dbt", env=environment, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr

    def freshness(*selected, status):
        dbt("source", "freshness", *selected, status=status)
        results = json.loads((feed.root / "dbt/target/sources.json").read_text())["results"]
        return {result["unique_id"].removeprefix("source.marts."): result["status"] for result in results}

    dbt("build", "--warn-error")  # A deprecated spelling in the sources would fail it.
    assert feed.rows("TABLE marts.items") == [("tea", 1)]
    tables = ("raw.order", "raw.order_hist", "refined.order", "refined.sizes")
    fresh = {f"shop_{table}": "pass" for table in tables}
    assert freshness("--select", "source:shop_raw", "source:shop_refined", status=0) == fresh
    assert freshness(status=1) == fresh | {f"stopped_{table}": "error" for table in tables}

    topic("shop", "text")
    feed.write(f"deliveries/shop_{days[-1]}.csv", "id,item\n1,camomile\n")
    loaded(feed.run_days(1 + (days[-1] - feed.period(1)).days, topic="shop"))
    assert feed.rows("TABLE marts.items") == [("camomile", 1)]
