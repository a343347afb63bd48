"""What became of the rows that a command has read, table by table."""

from collections import Counter
from collections.abc import Iterator

from kms_pipeline.cli.words import count, print_table, tell
from kms_pipeline.planning.request import Report
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.metrics import Metrics, read_metrics

# Each row that was read stands in exactly one of the columns between the first and the last.
_COLUMNS = {
    "read": ("stage_download",),
    "inserted": ("raw_insert",),
    "updated": ("raw_update",),
    "unchanged": ("raw_unchanged",),
    "duplicate": ("stage_duplicate", "raw_duplicate"),
    "filtered": ("raw_filter",),
    "rejected": ("stage_reject", "raw_reject"),
    "erased": ("stage_erased",),
    "tombstones": ("raw_tombstone",),
    "only staged": ("only_staged",),
    "deleted": ("raw_delete",),
}
_RARE = ("erased", "tombstones", "only staged")


def print_counts(session: Session, project: Project, report: Report) -> None:
    totals: dict[str, Counter[str]] = {}
    differing: Counter[str] = Counter()
    for workflow, metrics in _deliveries(session, project, report):
        table = f"{workflow.topic.name}/{workflow.subtopic}"
        total = totals.setdefault(table, Counter())
        if not {"duplicates", "sequence"} & workflow.table.model_fields_set:  # With these, they are expected.
            differing[table] += int(metrics.get("raw_duplicate_count") or 0)
        for column, keys in _COLUMNS.items():
            total[column] += sum(int(metrics.get(f"{key}_count") or 0) for key in keys)
    if totals:
        shown = [name for name in _COLUMNS if name not in _RARE or any(t[name] for t in totals.values())]
        rows = ([table, *(totals[table][name] for name in shown)] for table in sorted(totals))
        print_table(["table", *shown], rows)
    for table, number in sorted((+differing).items()):
        tell(
            f"{table}: {count(number, 'duplicate')} differed from the row that was kept for the same key. "
            "If these are rows of their own, correct 'key'. If not, 'duplicates' says which one to keep.",
            "yellow",
        )


def _deliveries(session: Session, project: Project, report: Report) -> Iterator[tuple[Workflow, Metrics]]:
    """Yields the counts of stage and raw together. Periods that were only replayed are left out."""
    done = {
        (o.workflow.topic.name, o.workflow.name, o.day): o
        for o in report.outcomes.values()
        if o.result == "success" and (o.workflow.traits.reads_source or o.workflow.traits.loads_delivery)
    }
    replayed = {step for correction in report.corrections for step in correction.replayed}
    for (topic, _, day), outcome in done.items():
        workflow, metrics = outcome.workflow, outcome.metrics
        if workflow.traits.reads_source:
            if (topic, f"raw/{workflow.subtopic}", day) not in done:
                yield workflow, metrics | {"only_staged_count": metrics.get("stage_insert_count")}
        elif stage := done.get((topic, f"stage/{workflow.subtopic}", day)):
            yield workflow, stage.metrics | metrics
        elif (workflow, day) not in replayed:  # An earlier command has staged it.
            yield (
                workflow,
                read_metrics(session, project.graph(topic).layer("stage", workflow), day) | metrics,
            )
