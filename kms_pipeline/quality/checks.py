"""The checks of one workflow and period, computed from the warehouse. They load nothing."""

from dataclasses import dataclass, field
from datetime import date

from kms_pipeline.quality.anomalies import (
    RUNTIME,
    UPDATE_SHARE,
    describe,
    options_of,
    own_metric_keys,
    profiled_columns,
)
from kms_pipeline.quality.findings import explain
from kms_pipeline.quality.limits import breaches, imbalance
from kms_pipeline.quality.statistics import ROWS
from kms_pipeline.spec.relations import listed, relation_of
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import IS_REAL
from kms_pipeline.sql.session import Session
from kms_pipeline.state.broken_rules import read_broken_rules
from kms_pipeline.state.forecasts import read_scores
from kms_pipeline.state.log import read_log
from kms_pipeline.state.metrics import Metrics, logged_rows, read_metrics

# The counts whose bounds and forecasts each check watches.
_COUNTS = {
    "inserts": ("insert", "download", "filter", "embryo"),
    "updates": ("update", "delete"),
    "duplicates": ("duplicate",),
    "rejects": ("reject", "default"),
}
_STAGE_DROPS = ("duplicate", "reject", "erased")
_RAW_DISPOSITIONS = ("insert", "update", "unchanged", "duplicate", "filter", "reject", "tombstone")


@dataclass
class Check:
    name: str
    problems: list[str] = field(default_factory=list)
    is_error: bool = False
    """Otherwise a failure is a warning."""
    numbers: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.problems


def check_names(workflow: Workflow) -> list[str]:
    optional = {
        "contents": workflow.traits.reads_source and profiled_columns(workflow),
        "metrics": workflow.anomalies.enabled and (workflow.metrics or workflow.traits.is_external),
        "rules": workflow.rules,
        "expect": _watched(workflow, "expect"),
    }
    return [*workflow.traits.checks, *(name for name, content in optional.items() if content)]


def run_checks(
    session: Session,
    graph: Graph,
    workflow: Workflow,
    day: date,
    *,
    recount: bool = False,
    failed: Metrics | None = None,
) -> list[Check]:
    """For a loaded period. `recount` also compares the table as it is now with the log.

    For an attempt that was rolled back, `failed` is what it had measured, and only failed checks come back.
    """
    day_checks = _DayChecks(session, graph, workflow, day, recount, failed)
    checks = [day_checks.run(name) for name in check_names(workflow)]
    return checks if failed is None else [check for check in checks if not check.passed]


def _watched(workflow: Workflow, name: str) -> list[str]:
    """A check's metrics. `expect` is for the bounds that no other check watches."""
    if name == "expect":
        taken = {key for other in workflow.traits.checks for key in _watched(workflow, other)}
        return sorted(workflow.expect.keys() - taken)
    keys = [f"{workflow.kind}_{count}_count" for count in _COUNTS.get(name, ())]
    keys = [key for key in keys if key in workflow.metric_keys]
    return keys + {"updates": [UPDATE_SHARE], "runtime": [RUNTIME]}.get(name, [])


class _DayChecks:
    def __init__(
        self,
        session: Session,
        graph: Graph,
        workflow: Workflow,
        day: date,
        recount: bool,
        failed: Metrics | None,
    ) -> None:
        self._session, self._graph, self._workflow, self._day = session, graph, workflow, day
        self._loaded, self._table = failed is None, relation_of(workflow)
        self._columns = stored_columns(session, self._table) if recount and self._table else {}
        self._metrics = read_metrics(session, workflow, day) if failed is None else failed
        self._scores = read_scores(session, workflow, day) if failed is None else {}
        self._entry = read_log(session, [workflow], day, day)[workflow, day]
        skipped = self._loaded and self._entry.version is not None and self._entry.version.skip
        found = {} if skipped else breaches(workflow, self._metrics)
        self._breaches = {key: text for key, text in found.items() if self._loaded or key in self._metrics}

    def run(self, name: str) -> Check:
        check = Check(name)
        for key in _watched(self._workflow, name):
            self._watch(check, key)
        further = {
            "rejects": self._rejects,
            "duplicates": self._duplicates,
            "row_balance": self._row_balance,
            "rules": self._rules,
            "contents": self._contents,
            "metrics": self._own_metrics,
        }
        if name in further:
            further[name](check)
        return check

    def _watch(self, check: Check, key: str) -> None:
        if (value := self._metrics.get(key)) is not None:
            check.numbers[key] = value
        if key in self._breaches:
            check.problems.append(self._breaches[key])
            check.is_error |= self._workflow.expect[key].severity == "error"
        if key not in own_metric_keys(self._workflow, self._metrics):
            self._compare(check, key)

    def _own_metrics(self, check: Check) -> None:
        for key in own_metric_keys(self._workflow, self._metrics):
            self._compare(check, key)

    def _contents(self, check: Check) -> None:
        check.is_error = options_of(self._workflow).hold and not self._entry.accepted
        if rows := self._metrics.get(ROWS):
            check.numbers[ROWS] = rows
        for finding in explain(self._workflow, self._day, self._scores):
            self._show(check, finding.keys[0])
            check.problems.append(finding.text)

    def _compare(self, check: Check, key: str) -> None:
        if band := self._scores.get(key):
            self._show(check, key)
            if band.flagged:
                check.problems.append(describe(key, band.value, band.expected, band.low, band.high))

    def _show(self, check: Check, key: str) -> None:
        band = self._scores[key]
        check.numbers.setdefault(key, band.value)
        check.numbers |= {f"{key}_expected": band.expected, f"{key}_low": band.low, f"{key}_high": band.high}

    def _count(self, name: str) -> int:
        return int(self._metrics.get(f"{self._workflow.kind}_{name}_count") or 0)

    def _rejects(self, check: Check) -> None:
        if rejected := self._count("reject"):
            table = f"{self._graph.topic.name}/{self._workflow.subtopic}"
            check.problems.insert(
                0, f"Rejected rows: {rejected:,}. See: kms rejects {table} --day {self._day}"
            )
            check.is_error |= not self._loaded

    def _duplicates(self, check: Check) -> None:
        # Under `sequence`, an outdated change counts as a duplicate too, and is routine.
        is_telling = self._workflow.traits.loads_delivery and not self._workflow.table.sequence
        if is_telling and (repeated := self._count("duplicate")):
            check.problems.insert(
                0, f"{repeated:,} rows came with a key that another row has, with different values"
            )
        key = listed(self._workflow.table.key)
        if self._columns and key and not self._workflow.traits.reads_source:
            twice = self._session.value(
                f"SELECT count(*) FROM (SELECT FROM {self._table} GROUP BY {key} HAVING count(*) > 1) AS k"
            )
            check.numbers["keys_twice_in_table"] = twice
            if twice:
                check.problems.append(f"{twice:,} keys occur more than once in the table")
                check.is_error = True

    def _row_balance(self, check: Check) -> None:
        check.is_error = True
        before, inserts, deletes, after = map(self._count, ("before", "insert", "delete", "after"))
        if not self._loaded or not self._metrics:
            return
        check.numbers |= {"before": before, "inserts": inserts, "deletes": deletes, "after": after}
        if after != before + inserts - deletes:
            check.problems.append(imbalance(before, inserts, deletes, after))
        if self._workflow.traits.loads_delivery and self._entry.fresh:
            self._balance_with_stage(check)
        if self._columns:
            real = f" WHERE {IS_REAL}" * ("_embryo" in self._columns)
            with self._session.transaction():
                self._session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                now, logged = (
                    self._session.value(f"SELECT count(*) FROM {self._table}{real}"),
                    logged_rows(self._session, self._workflow),
                )
            check.numbers["rows_now"] = now
            if now != logged:
                check.problems.append(f"the table has {now:,} rows now, and the log says {logged:,}")

    def _balance_with_stage(self, check: Check) -> None:
        stage = read_metrics(self._session, self._graph.layer("stage", self._workflow), self._day)
        read, staged, *dropped = (
            int(stage.get(f"stage_{n}_count") or 0) for n in ("download", "insert", *_STAGE_DROPS)
        )
        placed = sum(map(self._count, _RAW_DISPOSITIONS))
        check.numbers |= {"read": read, "staged": staged}
        if read != staged + sum(dropped):
            check.problems.append(
                f"{read:,} rows were read, and stage accounts for {staged + sum(dropped):,}"
            )
        if staged != placed:
            check.problems.append(f"{staged:,} rows were staged, and raw accounts for {placed:,}")

    def _rules(self, check: Check) -> None:
        check.numbers |= dict.fromkeys(self._workflow.rules, 0)
        broken = read_broken_rules(self._session, self._workflow, self._day, loaded=self._loaded)
        for rule, severity, count, examples in broken:
            check.numbers[rule] = count
            check.problems.append(
                f"{rule}: {count:,} findings, such as {', '.join(str(key)[:80] for key in examples)}"
            )
            check.is_error |= severity == "error"
