"""A hub with its roles and its instances' warehouses. No role is a superuser, the hub's owner included."""

import textwrap
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg2
from sqlalchemy import make_url

from kms_pipeline.hub import admin
from kms_pipeline_tests.feed import Feed, day, with_database

PASSWORD = "open-sesame-9"

NOTES = """
tables:
  notes:
    file: "notes_{date}.csv"
    columns: {id: {type: integer, required: true}, text: text}
"""
PROD = "instances: {prod: {role: $prod, access: full}}"


def in_days(number):
    return datetime.now(UTC).date() + timedelta(days=number)


class Team:
    """In a spec, `$prod`, `$dev` and `$writer` stand for the roles."""

    def __init__(self, folder, admin_url):
        self.folder, self.admin_url = folder, admin_url
        self._tag = uuid.uuid4().hex[:8]
        self._feeds, self._databases, self._connections = [], [], []
        self.admin = self.connect(admin_url)
        self.roles = {name: f"{name}_{self._tag}" for name in ("owner", "writer", "prod", "dev")}
        for role in self.roles.values():
            self.admin(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        self.admin(f"GRANT CREATE ON DATABASE {make_url(admin_url).database} TO {self.roles['owner']}")
        self.hub = self._feed("hub", self.url("owner"))

    def url(self, role):
        url = make_url(self.admin_url).set(username=self.roles[role], password=PASSWORD)
        return url.render_as_string(hide_password=False)

    def connect(self, url):
        """A function that runs statements on one connection, and returns their rows."""
        connection = psycopg2.connect(url)
        connection.autocommit = True
        self._connections.append(connection)

        def run(sql):
            with connection.cursor() as cursor:
                cursor.execute(sql)
                return cursor.fetchall() if cursor.description else None

        return run

    def login(self, role):
        return self.connect(self.url(role))

    def describe(self, topic, options):
        self.topic = textwrap.dedent(topic)
        options = "topics: [t]\nwriters: [$writer]\n" + textwrap.dedent(options)
        for name, role in self.roles.items():
            options = options.replace(f"${name}", role)
        self.hub.topic(self.topic)
        self.hub.settings("hub:\n" + textwrap.indent(options, "  "))

    def apply(self, topic=NOTES, options=PROD, today=None):
        self.describe(topic, options)
        admin.apply(self.project, today)

    @property
    def project(self):
        return self.hub.warehouse.project

    def push(self, table, number, *lines, **options):
        file = self.hub.deliver(table, number, *lines)
        return admin.push(self.project, f"t/{table}", [str(file)], day(number), **options)

    def cleanup(self, today=None):
        return {one.table[2:]: one for one in admin.cleanup(self.project, today or in_days(10))}

    def counts(self, instance, *names):
        rows = admin.status(self.project)
        return [tuple(row[name] for name in names) for row in rows if row["instance"] == instance]

    def database(self, name):
        self.admin(f"CREATE DATABASE {name}_{self._tag}")
        self._databases.append(f"{name}_{self._tag}")
        return with_database(self.admin_url, self._databases[-1])

    def instance(self, name, topic=None, days=9):
        """A warehouse whose topic is the hub's own, but for its source."""
        feed = self._feed(name, self.database(name))
        self.point(feed, name, topic, days)
        return feed

    def point(self, feed, name, topic=None, days=9):
        source = f'source: {{hub: "{self.url(name)}", instance: {name}}}\n'
        feed.topic(source + textwrap.dedent(topic or self.topic), days=days)

    def direct(self):
        """A warehouse that reads the pushed files themselves."""
        feed = self._feed("direct", self.database("direct"))
        feed.topic(f"source: {self.hub.root / 'deliveries'}\n{self.topic}", days=9)
        return feed

    def _feed(self, name, url):
        self._feeds.append(Feed(self.folder / name, url))
        return self._feeds[-1]

    def close(self):
        for one in (*self._feeds, *self._connections):
            one.close()
        with closing(psycopg2.connect(self.admin_url)) as connection:
            connection.autocommit = True
            for name in self._databases:
                connection.cursor().execute(f"DROP DATABASE {name} WITH (FORCE)")
