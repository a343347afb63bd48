import pytest

from kms_pipeline_tests.defs.site import Site


@pytest.fixture
def site(feed):
    site = Site(feed)
    yield site
    site.close()
