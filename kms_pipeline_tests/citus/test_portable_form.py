"""The statements that Citus gets give the same tables on one PostgreSQL. These tests need no Citus."""

import re
from contextlib import contextmanager

import pytest

from kms_pipeline.sql.session import Session
from kms_pipeline_tests.citus import trade
from kms_pipeline_tests.feed import loaded
from kms_pipeline_tests.runner.test_any_sequence import Story, another


@pytest.fixture
def portable(monkeypatch):
    """Turns the portable form on, and returns the statements that run from then on."""

    def turn_on():
        statements = []
        monkeypatch.setenv("KMS_TEST_FORM", "portable")
        cursor = Session.cursor

        @contextmanager
        def noting(session):
            with cursor(session) as opened:
                yield opened
                statements.append((opened.query or b"").decode())

        monkeypatch.setattr(Session, "cursor", noting)
        return statements

    return turn_on


def load_and_correct(feed):
    trade.begin(feed)
    loaded(feed.run())
    first = trade.state(feed)
    trade.deliver(feed, 3, seed=1)
    return first, trade.changed_rows(loaded(feed.run_days(3))), trade.state(feed)


def test_both_forms_give_the_same_tables_counts_and_rejects(feed, portable):
    with another(feed) as other:
        expected = load_and_correct(other)
    statements = portable()
    assert load_and_correct(feed) == expected
    assert any("$scratch" in sql for sql in statements)
    assert [sql for sql in statements if re.search(r"\bctid\b|\bTEMP\b|pg_temp", sql)] == []
    assert feed.rows("SELECT tablename FROM pg_tables WHERE tablename LIKE '%scratch%'") == []


def test_the_portable_form_equals_the_model(feed, portable):
    portable()
    Story(feed, "hour").play([("load", 1), ("resend", 2), ("rewind", 3), ("rebuild", 4)])
