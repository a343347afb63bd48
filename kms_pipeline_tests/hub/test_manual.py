"""The manual's how-to, and the schedule that it promises."""

import os
import re
import subprocess
from pathlib import Path

import dagster as dg
from sqlalchemy import make_url

from kms_pipeline import build_definitions
from kms_pipeline.hub.own_topics import without_hub_topics
from kms_pipeline_tests.feed import KMS, day
from kms_pipeline_tests.hub.team import NOTES

MANUAL = Path(__file__).parents[2] / "docs" / "how-to" / "hub.md"


def test_the_commands_of_the_how_to_run_and_print_what_it_shows(team, tmp_path):
    def hub_url(role, password):
        url = make_url(team.admin_url).set(username=role, password=password)
        return url.render_as_string(hide_password=False)

    blocks = re.findall(r"```(sh|text)\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [(programs,)] = team.admin("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    environment = {
        "PATH": os.pathsep.join([str(Path(KMS).parent), programs, os.environ["PATH"]]),
        "HUB_URL": team.admin_url,
        "PROD_HUB_URL": hub_url("dwh_prod", "change-me-1"),
        "DEV_HUB_URL": hub_url("dwh_dev", "change-me-2"),
        "PROD_WAREHOUSE": team.database("prod"),
        "DEV_WAREHOUSE": team.database("dev"),
    }
    (tmp_path / "reader").mkdir()
    result = subprocess.run(
        ["sh", "-ec", "".join(text for kind, text in blocks if kind == "sh")],
        cwd=tmp_path / "reader",
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for shown in (text for kind, text in blocks if kind == "text"):
        assert shown in result.stdout
    assert "change-me" not in result.stdout + result.stderr


def test_the_hubs_own_project_only_cleans_up(team):
    team.apply(NOTES, "keep_days: 1")
    team.hub.execute(
        f"INSERT INTO hub.t_notes (id, _data_date, _arrived_at) "
        f"VALUES (1, '{day(1)}', '{day(1)}'), (2, '{day(1)}', now())"
    )
    definitions = build_definitions(team.hub.root)
    dg.Definitions.validate_loadable(definitions)
    assert not definitions.assets and not definitions.sensors
    assert definitions.resolve_schedule_def("hub_cleanup_schedule").job_name == "hub_cleanup"
    assert definitions.resolve_job_def("hub_cleanup").execute_in_process().success
    assert team.hub.rows("SELECT id FROM hub.t_notes") == [(2,)]


def test_a_hubs_project_that_has_deliveries_of_its_own_loads_them_too(team):
    def topics():
        return list(without_hub_topics(team.project).graphs)

    team.describe("source: gone\n" + NOTES, "")
    assert topics() == []
    team.describe("source: deliveries\n" + NOTES, "")
    assert topics() == ["t"]
    team.describe(NOTES, "")
    (team.hub.root / "archive" / "t").mkdir(parents=True)
    assert topics() == ["t"]
