"""One thing that needs attention. The digest, the dashboard and the command line all show these."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from kms_pipeline.alerts.diagnosis import Remedy
from kms_pipeline.spec.workflows import Workflow, digest

# The most urgent first. Each kind has a heading, and the words for one and for several.
KINDS = {
    "failed": ("Failed", "failed", "failed"),
    "late": ("Late", "late", "late"),
    "blocked": ("Blocked by another topic", "blocked", "blocked"),
    "waiting": ("Awaited", "awaited delivery", "awaited deliveries"),
    "balance": ("Row counts that do not add up", "wrong row count", "wrong row counts"),
    "missed": ("Never delivered", "missed delivery", "missed deliveries"),
    "skipped": ("Skipped", "skipped delivery", "skipped deliveries"),
    "resent": ("Changed past deliveries", "changed delivery", "changed deliveries"),
    "not_repeated": ("Not repeated", "workflow not repeated", "workflows not repeated"),
    "disabled": ("Disabled", "disabled", "disabled"),
    "notice": ("Notices", "notice", "notices"),
    "other_spec": (
        "Loaded under an earlier spec",
        "table under an earlier spec",
        "tables under an earlier spec",
    ),
    "contents": ("Unusual contents", "content finding", "content findings"),
    "anomaly": ("Unusual", "anomaly", "anomalies"),
    "bound": ("Outside of 'expect'", "broken bound", "broken bounds"),
    "rejects": ("Rejected rows", "load with rejects", "loads with rejects"),
    "findings": ("Broken rules", "broken rule", "broken rules"),
    "note": ("Notes", "note", "notes"),
}


@dataclass(frozen=True)
class Alert:
    workflow: Workflow
    day: date
    kind: str
    text: str
    remedies: tuple[Remedy, ...] = ()
    marks: tuple[str, ...] = ()
    """The digest sends an alert only if it has sent none of its marks before, and never one without marks."""
    blocks: str = ""
    metric: str = ""

    @property
    def is_error(self) -> bool:
        """Whether something has not loaded that should have."""
        return self.kind in ("failed", "late", "blocked")

    @property
    def period(self) -> str:
        return self.workflow.topic.calendar.label(self.day)

    @property
    def urgency(self) -> tuple[bool, float]:
        """Sorts errors first, the oldest on top since it has to be fixed first. Then the newest warnings."""
        start = self.workflow.topic.calendar.window(self.day)[0].timestamp()
        return not self.is_error, start if self.is_error else -start


def mark(workflow: Workflow, day: date, *what: object) -> str:
    """Identifies an alert. Marks are stored, so their inputs must not change."""
    return digest(" ".join(map(str, (workflow.name, day, *what))))


def without_repeats(alerts: Sequence[Alert]) -> list[Alert]:
    """Leaves out the warnings that an error of the same table and period quotes, as a held delivery's does."""
    errors = {
        (a.workflow.topic.name, a.workflow.subtopic, a.day): a.text for a in alerts if a.kind == "failed"
    }
    return [
        alert
        for alert in alerts
        if alert.is_error
        or alert.text not in errors.get((alert.workflow.topic.name, alert.workflow.subtopic, alert.day), "")
    ]


def tally(alerts: Sequence[Alert]) -> str:
    counts = Counter(alert.kind for alert in alerts)
    return ", ".join(f"{counts[k]:,} {words[1 + (counts[k] > 1)]}" for k, words in KINDS.items() if counts[k])
