from kms_pipeline_tests.faults.soak import Soak


def test_a_short_soak_ends_as_a_clean_load(tmp_path):
    soak = Soak(tmp_path, seed=3)
    soak.run(6)
    assert (soak.struck.total(), soak.comparisons) == (6, 1)
