"""Specs that `kms hub apply` refuses, and how it follows those that change."""

import shutil

import psycopg2
import pytest

from kms_pipeline.hub import admin
from kms_pipeline.hub.migrations import HUB
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.spec.project import load_project
from kms_pipeline_tests.feed import Feed, problem
from kms_pipeline_tests.hub.team import NOTES, PROD

TOPIC = """
tables:
  people:
    file: people.csv
    key: [id]
    delivery: full
    columns: {id: varchar(20), age: integer, kind: {type: text, values: [a, b]}}
  codes: {file: codes.csv, key: [code], delivery: delta, columns: {code: varchar(4)}}
  visits:
    file: visits.csv
    filter: minutes > 0
    columns:
      who: {type: varchar(20), references: people}
      minutes: integer
      on: {type: date, required: true}
"""
LATER = """
from alembic import context
revision, down_revision = "9999", "%s"
def upgrade():
    context.config.attributes["session"].run("ALTER TABLE hub.pushes ADD COLUMN later text")
"""
FINE = {"people": "mask: {id: hash}", "codes": "clear: [code]", "visits": "clear: [minutes, on]"}


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("people", "clear: [age]", "'id' of t/people would be null, but it is part of the key"),
        ("visits", "clear: [minutes]", "'on' of t/visits would be null, but it is required"),
        ("visits", "clear: [on]", "'minutes' of t/visits would be null, but 'filter' reads it"),
        ("people", "mask: {id: last4}", "would not stay unique"),
        ("codes", "mask: {code: hash}", r"would not stay unique as a masked varchar\(4\)"),
        ("people", "mask: {id: hash, age: email}", "is integer, and the mask 'email' is for texts"),
        ("people", "mask: {id: hash, age: {constant: old}}", "cannot hold the constant 'old'"),
        ("people", "mask: {id: hash, kind: hash}", "has 'values'"),
        ("visits", "clear: [minutes, on, who]", "are not masked alike"),
        ("people", "mask: {id: hsah}", "Did you mean 'hash'"),
        ("people", "mask: {id: hash}, clear: [aeg]", "no column 'aeg'"),
        ("people", "mask: {id: hash}, clear: [id]", "both masked and clear"),
        ("people", "mask: {id: hash}, sample: 10", "should be a share"),
        ("peple", "clear: [id]", "Did you mean 't/people'"),
    ],
)
def test_a_spec_that_would_break_the_load_is_refused_with_its_line(tmp_path, table, options, message):
    hub = Feed(tmp_path, f"postgresql:///unused?host={tmp_path}")
    hub.topic(TOPIC)
    subsets = {**FINE, table: options}
    lines = "".join(f"        t/{name}: {{{subset}}}\n" for name, subset in subsets.items())
    hub.settings(
        f"hub:\n  topics: [t]\n  instances:\n    dev:\n"
        f"      role: r\n      access: masked\n      tables:\n{lines}"
    )
    with pytest.raises(UsageError, match=f"kms.yaml:{9 + list(subsets).index(table)}: .*{message}"):
        admin.apply(load_project(tmp_path))


def test_what_would_leak_or_fail_is_refused_and_changes_nothing(team):
    masked = PROD[:-1] + ", dev: {role: %s, access: masked, tables: {t/notes: {%s}}}}"
    for role, subset, message in [
        ("$prod", "clear: [id]", "could read hub_prod"),
        ("$owner", "clear: [id]", "could read hub"),
        ("nobody_here", "clear: [id]", "no role 'nobody_here'"),
        ("$dev", "clear: [id], where: di = 1", 'kms.yaml:5: .*column "di" does not exist'),
    ]:
        with pytest.raises(KmsError, match=message):
            team.apply(NOTES, masked % (role, subset))
    with pytest.raises(KmsError, match=r"not set up.*kms hub apply"):
        team.push("notes", 1, "id,text")


def test_access_follows_the_spec_and_reports_on_a_view_survive(team):
    team.apply()
    team.push("notes", 1, "id,text", "1,a")
    team.admin("CREATE VIEW report AS SELECT text FROM hub_prod.t_notes")
    team.apply(NOTES, "instances: {prod: {role: $dev, access: masked, tables: {t/notes: {clear: [id]}}}}")
    assert team.admin("SELECT * FROM report") == [(None,)]
    assert team.login("dev")("SELECT id FROM hub_prod.t_notes") == [(1,)]
    for role, query in [("prod", "SELECT * FROM hub_prod.t_notes"), ("writer", "SELECT * FROM hub.t_notes")]:
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            team.login(role)(query)
    assert "does not know the role" in problem(team.instance("prod").run(until=1), "stage/notes", 1)

    team.admin("DROP VIEW report")
    with pytest.raises(KmsError, match="'text' is stored as text and would become integer"):
        team.apply(NOTES.replace("text: text", "text: integer"))
    team.apply(NOTES, "instances: {prod: {role: $dev, access: full, tables: {t/notes: {enabled: false}}}}")
    assert team.hub.value("SELECT to_regclass('hub_prod.t_notes')") is None
    assert team.cleanup()["notes"].dropped == 1


def test_a_writer_pushes_files_with_its_own_role(team):
    team.apply()
    team.describe(NOTES, f'url: "{team.url("writer")}"\n{PROD}')
    assert team.push("notes", 1, "id,text", "1,a", "x,b", "3,c").rows == 3
    assert team.login("prod")("SELECT id FROM hub_prod.t_notes ORDER BY 1") == [(1,), (3,)]


def test_a_later_release_migrates_the_hub_and_an_earlier_one_then_refuses_it(team, tmp_path, monkeypatch):
    team.apply()
    team.push("notes", 1, "id,text", "1,a")
    folder = shutil.copytree(HUB.folder, tmp_path / "later")
    (folder / "9999_later.py").write_text(LATER % HUB.revisions[-1])
    with monkeypatch.context() as later:
        later.setattr(HUB, "folder", folder)
        later.setattr(HUB, "revisions", [*HUB.revisions, "9999"])
        assert "older release" in problem(team.instance("prod").run(until=1), "stage/notes", 1)
        team.describe(NOTES, f'url: "{team.url("writer")}"\n{PROD}')
        with pytest.raises(KmsError, match=r"older release.*as its owner: kms hub apply"):
            admin.status(team.project)
        team.apply()
        assert team.counts("prod", "received") == [(1,)]
        assert team.hub.rows("SELECT later FROM hub.pushes") == [(None,)]
    for command in (admin.apply, admin.cleanup):
        with pytest.raises(KmsError, match="newer release"):
            command(team.project)
