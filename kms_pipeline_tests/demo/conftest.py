import uuid
from contextlib import closing

import psycopg2
import pytest

from kms_pipeline.demo import write_example
from kms_pipeline_tests.feed import Feed, day, with_database


@pytest.fixture(scope="module")
def new_example(server_url, tmp_path_factory):
    """Writes the example from D1 on, with a database that lasts for the module."""
    feeds = {}

    def execute(statement):
        with closing(psycopg2.connect(server_url)) as connection:
            connection.autocommit = True
            connection.cursor().execute(statement)

    def write(days):
        folder, name = tmp_path_factory.mktemp("my example"), f"example_{uuid.uuid4().hex}"
        write_example(folder, days=days, last_day=day(days))
        execute(f"CREATE DATABASE {name}")
        feeds[name] = Feed(folder, with_database(server_url, name))
        return feeds[name]

    yield write
    for name, feed in feeds.items():
        feed.close()
        execute(f"DROP DATABASE {name} WITH (FORCE)")
