"""The text of a digest: plain, of bounded length, and with the most urgent alerts first."""

from collections.abc import Sequence

from kms_pipeline.alerts.alert import KINDS, Alert, tally
from kms_pipeline.spec.secrets import redact
from kms_pipeline.state.digests import Digest

LONGEST_BODY = 6000
_LONGEST_TEXT = 600
_MOST_OF_A_KIND = 20


def write_digest(topic: str, alerts: Sequence[Alert]) -> Digest:
    """The subject holds no delivered text, so nothing delivered can reach a mail's headers."""
    first, last = min(alerts, key=lambda a: a.day).period, max(alerts, key=lambda a: a.day).period
    subject = f"{topic} {first if first == last else f'{first} to {last}'}: {tally(alerts)}"
    ordered = sorted(alerts, key=lambda alert: (alert.urgency, alert.workflow.subtopic))
    sections = {kind: [alert for alert in ordered if alert.kind == kind] for kind in KINDS}
    # It shows fewer of each kind until it fits, so that a flood of one kind cannot push another out.
    for most in range(_MOST_OF_A_KIND, 0, -1):
        parts = [_section(kind, own, most) for kind, own in sections.items() if own]
        body = "\n\n".join([*parts, f"The whole topic: kms status {topic}, or the dashboard"])
        if len(body) <= LONGEST_BODY:
            break
    return Digest(subject, body[:LONGEST_BODY], any(alert.is_error for alert in alerts))


def _section(kind: str, alerts: Sequence[Alert], most: int) -> str:
    lines, shown = [KINDS[kind][0].upper()], alerts[:most]
    for alert, following in zip(shown, [*shown[1:], None], strict=True):
        lines.append(f"- {alert.workflow.name} of {alert.period}: {_one_line(alert.text)}")
        if alert.blocks:
            lines.append(f"  It blocks {_one_line(alert.blocks)}.")
        if not following or following.remedies != alert.remedies:
            lines += [f"  {_one_line(remedy.describe())}" for remedy in alert.remedies]
    if len(alerts) > most:
        lines.append(f"- and {len(alerts) - most:,} more")
    return "\n".join(lines)


def _one_line(text: str) -> str:
    """Delivered text must not start a line of its own. A long text keeps its end, which names the remedy."""
    text = " ".join("".join(c if c.isprintable() else " " for c in redact(text)).split())
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} [...] {text[-half:]}"
