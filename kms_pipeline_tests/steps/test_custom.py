import sys
from decimal import Decimal

import psutil
import pytest

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.usercode.commands import run_command
from kms_pipeline_tests.defs.site import eventually
from kms_pipeline_tests.defs.stack import living
from kms_pipeline_tests.feed import day, loaded, problem

TREES = """
tables:
  trees:
    file: "trees_{date}.csv"
    key: [id]
    delivery: full
    max_deletes: 100%
    columns: {id: bigint, height: "numeric(5,2)", name: text}
"""


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own", None)


def test_users_sql_reaches_the_server_as_written(feed):
    feed.write(
        "odd.sql",
        """
        -- it's :day, 100%
        SELECT :day::date AS today, 7 % 4 AS rest, 'ab' ~ '(?:ab)' AS hit, ':day; 5%' AS text, $$ :day' $$ AS dollars;
        -- the end
        """,
    )
    feed.topic("workflows: {odd: {sql: odd.sql, metrics: {rests: sum(rest)}}}", days=2)
    loaded(feed.run())
    loaded(feed.run_days(1, force=True))
    rows = feed.rows("SELECT today, rest, hit, text, dollars FROM t_refined.odd ORDER BY _data_date")
    assert rows == [(day(n), 3, True, ":day; 5%", " :day' ") for n in (1, 2)]
    assert feed.metrics("odd", 2)["rests"] == 3


def test_a_function_writes_all_or_nothing_and_reports_metrics(feed):
    feed.execute("CREATE TABLE notes (day date)")
    feed.write(
        "own.py",
        """
        from sqlalchemy import text

        def note(context):
            context.connection.execute(text("INSERT INTO notes VALUES (:day)"), {"day": context.day})
            context.logger.info("noted")
            return {"ratio": 1 / (5 - context.day.day)}
        """,
    )
    feed.topic("workflows: {note: {python: 'own:note'}}", days=2)
    assert "ZeroDivisionError at own.py:6" in problem(feed.run(), "note", 2)
    assert feed.rows("SELECT day FROM notes") == [(day(1),)]
    assert feed.metrics("note", 1) == {"ratio": 1}


def test_a_command_gets_its_words_as_text_and_reports_metrics(feed):
    script = """'echo "$1" > out; echo {\\"sent\\": 2} > $KMS_METRICS'"""
    feed.topic(
        f"workflows: {{send: {{command: [sh, -c, {script}, sh, '$(id) {{date:%d.%m.}}'], "
        "expect: {sent: {max: 1, severity: error}}}}",
        days=1,
    )
    assert "sent is 2" in problem(feed.run(), "send", 1)
    loaded(feed.run_days(1, accept=True))
    assert (feed.root / "out").read_text() == "$(id) 04.04.\n"
    assert feed.metrics("send", 1) == {"sent": 2}


def test_timeout_cancels_a_statement_and_kills_a_child_and_stops_nothing_else(feed):
    feed.topic(
        """
        workflows:
          query: {sql: "SELECT 1 AS n FROM pg_sleep(500)", timeout: 0.3}
          child: {command: [sh, -c, "sleep 500"], timeout: 0.3}
          after: {sql: SELECT 1 AS n, depends_on: [child]}
          apart: {sql: SELECT 1 AS n}
        """,
        days=1,
    )
    report = feed.run()
    assert "timeout of 0.3 s" in problem(report, "query", 1)
    assert "timeout of 0.3 s" in problem(report, "child", 1)
    assert (feed.statuses("after"), feed.statuses("apart")) == ([], ["success"])


def test_a_command_that_is_stopped_takes_its_children_along_and_no_process_is_left(tmp_path):
    before, started = set(psutil.Process().children()), []

    def check():
        if (tmp_path / "started").exists():
            started.extend(p for child in set(psutil.Process().children()) - before for p in child.children())
            raise KmsError("enough")

    with pytest.raises(KmsError, match="enough"):
        run_command(["sh", "-c", "sleep 500 & : > started; wait"], tmp_path, {}, print, check)
    with pytest.raises(KmsError, match=r"cannot start \./absent: No such file"):
        run_command(["./absent"], tmp_path, {}, print, check)
    assert started
    assert set(psutil.Process().children()) <= before
    eventually(lambda: not living(started))


@pytest.mark.parametrize(("parallel", "results"), [(2, {"success"}), (1, {"success", "failed"})])
def test_independent_workflows_run_side_by_side_up_to_the_setting(feed, parallel, results):
    meet = "{{command: [sh, -c, 'touch {}; until [ -e {} ]; do sleep 0.05; done'], timeout: {}}}"
    timeout = 60 if parallel > 1 else 1
    feed.settings(f"parallel: {parallel}")
    feed.topic(f"workflows: {{a: {meet.format('a', 'b', timeout)}, b: {meet.format('b', 'a', 60)}}}", days=1)
    assert {outcome.result for outcome in feed.run().outcomes.values()} == results


def test_refined_by_a_function_keeps_types_nulls_and_deletions(feed, clean_load):
    feed.write(
        "own.py",
        """
        def refine(trees):
            trees = trees[trees.name != "weed"]
            return trees.assign(letters=trees.name.str.len(), tall=trees.height.notna(), tags=[["a"]] * len(trees))
        """,
    )
    feed.topic(TREES + "    refined: {python: 'own:refine'}\n", days=4)
    big = 2**62 + 1
    feed.deliver("trees", 1, "id,height,name", f"{big},1.10,oak", "2,2.5,elm", "3,1,fir")
    feed.deliver("trees", 2, "id,height,name", f"{big},1.10,oak", "2,,", "3,1,weed", '4,1,"a ""b"""')
    feed.deliver("trees", 3, "id,height,name", f"{big},1.10,oak", "2,,", "3,1,weed", '4,1,"a ""b"""')
    feed.deliver("trees", 4, "id,height,name", f"{big},1.10,oak", "2,,")
    loaded(feed.run(until=3))
    assert feed.rows("SELECT id, height, name, letters, tall, tags FROM t_refined.trees ORDER BY 1") == [
        (2, None, None, None, False, ["a"]),
        (4, 1, 'a "b"', 5, True, ["a"]),
        (big, Decimal("1.10"), "oak", 3, True, ["a"]),
    ]
    loaded(feed.run())
    loaded(feed.rebuild())
    assert feed.rows("SELECT id FROM t_refined.trees ORDER BY 1") == [(2,), (big,)]
    assert feed.state() == clean_load()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return trees.oops", "AttributeError at own.py:2"),
        ("pass", "returned NoneType"),
        ("return trees[['name']]", "key column 'id'"),
    ],
)
def test_a_faulty_function_fails_its_workflow_with_the_reason(feed, body, message):
    feed.write("own.py", f"def refine(trees):\n    {body}\n")
    feed.topic(TREES + "    refined: {python: 'own:refine'}\n", days=1)
    feed.deliver("trees", 1, "id,height,name", "1,1,oak")
    assert message in problem(feed.run(), "refined/trees", 1)


def test_a_functions_column_that_starts_out_null_takes_its_type_later(feed):
    feed.write(
        "own.py", "def refine(trees):\n    return trees.assign(size=[n and len(n) for n in trees.name])\n"
    )
    feed.topic(TREES + "    refined: {python: 'own:refine'}\n", days=2)
    feed.deliver("trees", 1, "id,height,name", "1,1,")
    feed.deliver("trees", 2, "id,height,name", "1,1,oak")
    loaded(feed.run())
    assert feed.rows("SELECT size FROM t_refined.trees") == [(3,)]


def test_a_function_that_fails_keeps_its_traceback_in_the_log(feed):
    feed.write("failing.py", "def inner():\n    raise ValueError('no')\n\ndef outer(context):\n    inner()\n")
    feed.topic("workflows: {broken: {python: 'failing:outer'}}", days=1)
    [outcome] = feed.run().problems
    assert "Traceback" not in outcome.message
    assert feed.value("SELECT details FROM etl.run_log") == outcome.details
    assert "in outer" in outcome.details and "in inner" in outcome.details
