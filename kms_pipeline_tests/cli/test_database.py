import json
import subprocess
import sys
from contextlib import closing

import psycopg2


def kms_db(root, *arguments):
    command = [sys.executable, "-c", "from kms_pipeline.cli import main; main()", "db", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_url_starts_a_durable_cluster_even_with_a_broken_topic_and_stop_stops_it(tmp_path):
    (tmp_path / "topics").mkdir()
    (tmp_path / "topics/shop.yaml").write_text("topic: [")
    try:
        url = kms_db(tmp_path, "url").stdout.strip()
        with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT current_setting('fsync'), current_setting('synchronous_commit')")
            assert cursor.fetchone() == ("on", "on")
    finally:
        assert kms_db(tmp_path, "stop").stdout == "Stopped the private cluster.\n"
    assert kms_db(tmp_path, "stop").stdout == "The private cluster is not running.\n"


def test_a_named_warehouse_is_shown_without_its_password_and_nothing_starts(tmp_path):
    (tmp_path / "kms.yaml").write_text("warehouse: postgresql://etl:s3cr@t@localhost/dwh")
    url, stop = kms_db(tmp_path, "url", "--json"), kms_db(tmp_path, "stop")
    assert json.loads(url.stdout) == {"url": "postgresql://etl:***@localhost/dwh", "private": False}
    assert "kms.yaml names the warehouse" in url.stderr
    assert "kms.yaml names postgresql://etl:***@localhost/dwh, which is left alone" in stop.stdout
    assert not (tmp_path / ".kms").exists()


def test_no_cluster_is_made_in_a_folder_that_is_no_project(tmp_path):
    answer = kms_db(tmp_path, "url")
    assert (answer.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "is no project" in answer.stderr
