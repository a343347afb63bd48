"""The words of a digest: plain text, of bounded length, the worst first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import get_args

from kms_pipeline.alerts.warnings import Alert, Kind
from kms_pipeline.spec.secrets import redact

LONGEST_BODY = 6000
_LONGEST_TEXT = 600
_MOST_OF_A_KIND = 20
_ORDER = get_args(Kind)
# A heading, and what the subject calls one and several.
_WORDS: dict[Kind, tuple[str, str, str]] = {
    "failed": ("Failed", "failed", "failed"),
    "late": ("Late", "late", "late"),
    "blocked": ("Blocked by another topic", "blocked", "blocked"),
    "balance": ("Row counts that do not add up", "wrong row count", "wrong row counts"),
    "missed": ("Never delivered", "missed delivery", "missed deliveries"),
    "resent": ("Changed past deliveries", "changed delivery", "changed deliveries"),
    "anomaly": ("Unusual", "anomaly", "anomalies"),
    "bound": ("Outside of 'expect'", "broken bound", "broken bounds"),
    "rejects": ("Rejected rows", "load with rejects", "loads with rejects"),
    "findings": ("Broken rules", "broken rule", "broken rules"),
    "note": ("Notes", "note", "notes"),
}


@dataclass(frozen=True)
class Digest:
    subject: str
    body: str
    is_fault: bool


def write_digest(topic: str, news: Sequence[Alert]) -> Digest:
    """The subject holds no delivered text, so nothing delivered can reach a mail's headers."""
    ordered = sorted(news, key=lambda n: (_ORDER.index(n.kind), by_urgency(n), n.workflow.subtopic))
    first, last = min(n.day for n in news), max(n.day for n in news)
    days = str(first) if first == last else f"{first} to {last}"
    return Digest(
        f"{topic} {days}: {tally(news)}", _body(topic, ordered), any(item.is_fault for item in news)
    )


def by_urgency(item: Alert) -> tuple[bool, int]:
    """A fault's oldest day is the one to mend first. Of warnings, the newest matter most."""
    return not item.is_fault, item.day.toordinal() * (1 if item.is_fault else -1)


def tally(news: Sequence[Alert]) -> str:
    counts = Counter(item.kind for item in news)
    return ", ".join(f"{counts[k]:,} {_WORDS[k][1 + (counts[k] > 1)]}" for k in _ORDER if counts[k])


def _body(topic: str, news: Sequence[Alert]) -> str:
    sections = {kind: list(items) for kind, items in groupby(news, lambda item: item.kind)}
    # Fewer of each kind, so that a flood of one cannot push another out.
    for most in range(_MOST_OF_A_KIND, 0, -1):
        parts = [_section(kind, items, most) for kind, items in sections.items()]
        body = "\n\n".join([*parts, f"The whole topic: kms status {topic}, or the dashboard"])
        if len(body) <= LONGEST_BODY:
            break
    return body[:LONGEST_BODY]


def _section(kind: Kind, news: Sequence[Alert], most: int) -> str:
    lines, shown = [_WORDS[kind][0].upper()], news[:most]
    for item, following in zip(shown, [*shown[1:], None], strict=True):
        lines.append(f"- {item.workflow.name} of {item.day}: {_one_line(item.text)}")
        if item.blocks:
            lines.append(f"  It blocks {_one_line(item.blocks)}.")
        if item.command and not (following and following.command == item.command):
            lines.append(f"  {item.advice}: {item.command}")
    if len(news) > most:
        lines.append(f"- and {len(news) - most:,} more")
    return "\n".join(lines)


def _one_line(text: str) -> str:
    """Delivered text must not pose as a line of ours. An error's remedy is at its end, so that stays."""
    text = " ".join("".join(c if c.isprintable() else " " for c in redact(text)).split())
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} [...] {text[-half:]}"
