import pytest

from kms_pipeline.spec.types import EXAMPLES, ColumnType


@pytest.mark.parametrize("spelling", EXAMPLES)
def test_a_type_is_the_same_in_both_spellings(spelling):
    type_ = ColumnType.parse(spelling)
    assert (str(type_), ColumnType.parse(type_.sql)) == (spelling, type_)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("bigint", "integer"),
        ("text", "varchar(5)"),
        ("varchar(6)", "varchar(5)"),
        ("numeric", "bigint"),
        ("numeric(12,3)", "numeric(10,2)"),
        ("double", "integer"),
    ],
)
def test_a_wider_type_holds_a_narrower_one(wide, narrow):
    wide, narrow = ColumnType.parse(wide), ColumnType.parse(narrow)
    assert (wide.holds(narrow), narrow.holds(wide)) == (True, False)


@pytest.mark.parametrize(
    ("one", "other"), [("numeric(10,3)", "numeric(10,2)"), ("double", "bigint"), ("timestamptz", "timestamp")]
)
def test_a_type_that_would_change_a_value_does_not_hold_it(one, other):
    assert not ColumnType.parse(one).holds(ColumnType.parse(other))
