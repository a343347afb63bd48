"""A user's function may end with `sys.exit`, as the `main` of a script does."""

from kms_pipeline_tests.feed import day, problem

SCRIPT = """
    import sys
    from sqlalchemy import text

    def main(context):
        context.connection.execute(text("INSERT INTO notes VALUES (:day)"), {"day": context.day})
        sys.exit(context.day.day - 4)
"""


def test_status_zero_commits_and_another_fails(feed):
    feed.execute("CREATE TABLE notes (day date)")
    feed.write("script.py", SCRIPT)
    feed.topic("workflows: {note: {python: 'script:main'}}", days=2)
    assert "exit status 1" in problem(feed.run(), "note", 2)
    assert feed.rows("SELECT day FROM notes") == [(day(1),)]


def test_a_module_that_exits_when_it_is_imported_fails_the_step(feed):
    feed.write("unguarded.py", "def main(context):\n    pass\n\nraise SystemExit(0)\n")
    feed.topic("workflows: {note: {python: 'unguarded:main'}}", days=1)
    assert "SystemExit at unguarded.py:4" in problem(feed.run(), "note", 1)
