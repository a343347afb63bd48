import pytest

from kms_pipeline_tests.citus.nodes import PROGRAMS, WITHOUT_PROGRAMS, citus
from kms_pipeline_tests.citus.plans import Plans
from kms_pipeline_tests.citus.trade import Distributing

_SETTINGS = {
    "fsync": "off",
    "autovacuum": "off",
    "shared_buffers": "32MB",
    "citus.shard_count": "2",
    # Nothing but a load finishes a commit that a crash has cut in two.
    "citus.recover_2pc_interval": "-1",
    # A transaction that sets synchronous_commit stops right after it has written its commit or its prepare.
    "synchronous_standby_names": "absent",
    "synchronous_commit": "local",
}


@pytest.fixture(scope="session")
def nodes():
    if not PROGRAMS:
        pytest.skip(WITHOUT_PROGRAMS)
    with citus(_SETTINGS) as running:
        yield running


@pytest.fixture
def cluster(nodes, tmp_path):
    """A feed whose warehouse is the cluster. Its role is no superuser."""
    nodes.empty()
    feed = Distributing(tmp_path / "cluster", nodes.url)
    yield feed
    feed.close()


@pytest.fixture
def plans(nodes, monkeypatch):
    return Plans(monkeypatch, nodes.url)
