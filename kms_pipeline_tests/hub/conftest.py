import pytest

from kms_pipeline_tests.hub.team import Team


@pytest.fixture
def team(tmp_path, database_url):
    team = Team(tmp_path, database_url)
    yield team
    team.close()
