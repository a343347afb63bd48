"""Turns a delivery's flagged statistics into findings: one sentence for each cause.

Findings are derived from the stored scores whenever they are read, so every screen words them alike.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import combinations
from math import log, log10

from kms_pipeline.quality.statistics import COPIES, SAME_BYTES, Statistic, parse_key, shown
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.forecasts import Score, read_flagged_contents

MAX_SWAP_CANDIDATES = 30
# Of a column's flagged statistics, the first in this order names the cause. The others follow from it.
_ORDER = (
    "empty", "zero", "missing", "top", "negative", "size", "age", "before", "after", "garbled", "initial",
    "length", "longest", "lower", "upper", "inverted", "digits", "foreign", "symbols", "decimals", "largest", "new",
    "share",
)  # fmt: skip

Scores = dict[Statistic, Score]


@dataclass(frozen=True)
class Finding:
    workflow: Workflow
    """The table's stage."""
    period: date
    text: str
    columns: tuple[str, ...]
    keys: tuple[str, ...]
    """The flagged metrics that it explains, the most telling first."""


@dataclass(frozen=True)
class _Cause:
    text: str
    statistics: tuple[Statistic, ...]
    kind: str = ""
    score: Score | None = None
    """Of the first statistic."""


def read_findings(
    session: Session,
    graph: Graph,
    *,
    since: datetime | None = None,
    first: date = date.min,
    last: date = date.max,
) -> list[Finding]:
    """For the deliveries of these periods, both inclusive, that were staged after `since`."""
    flagged = read_flagged_contents(session, graph, since, first, last)
    return [
        finding for (stage, period), scores in flagged.items() for finding in explain(stage, period, scores)
    ]


def explain(stage: Workflow, period: date, scores: Mapping[str, Score]) -> list[Finding]:
    by_column: dict[str, Scores] = defaultdict(dict)
    for key in sorted(scores):
        if statistic := parse_key(stage.table, key):
            by_column[statistic.column][statistic] = scores[key]
    flagged = {name: by_column[name] for name in stage.table.columns if _flagged(by_column[name])}
    causes = list(_swaps(stage.table, flagged))
    swapped = {statistic.column for cause in causes for statistic in cause.statistics}
    causes += _merged([_cause(own) for name, own in flagged.items() if name not in swapped])
    if (copies := scores.get(COPIES)) and copies.flagged:
        statistic = Statistic("", "copies")
        text = f"{statistic.format(copies.value)} of rows repeat another row {_usually(statistic, copies)}"
        causes = [_absorbing(_Cause(text, (statistic,)), causes)]
    if repeat := scores.get(SAME_BYTES):
        calendar = stage.topic.calendar
        earlier = calendar.label(calendar.previous(period, int(repeat.value)))
        cause = _Cause(f"the delivery has the same bytes as on {earlier}", (Statistic("", "resent"),))
        causes = [_absorbing(cause, causes)]
    return [
        Finding(
            stage,
            period,
            cause.text,
            tuple(dict.fromkeys(s.column for s in cause.statistics if s.column)),
            tuple(dict.fromkeys(s.key for s in cause.statistics)),
        )
        for cause in causes
    ]


def _flagged(scores: Scores) -> list[Statistic]:
    return [statistic for statistic, score in scores.items() if score.flagged]


def _absorbing(cause: _Cause, others: list[_Cause]) -> _Cause:
    return replace(
        cause, statistics=cause.statistics + tuple(s for other in others for s in other.statistics)
    )


def _swaps(table: Table, flagged: dict[str, Scores]) -> Iterator[_Cause]:
    taken: set[str] = set()
    for one, other in combinations(list(flagged)[:MAX_SWAP_CANDIDATES], 2):
        own, others = flagged[one], flagged[other]
        types = table.columns[one].type, table.columns[other].type
        if taken & {one, other} or len({(type_.is_number, type_.is_moment) for type_ in types}) > 1:
            continue
        if _fits(own, other, others) and _fits(others, one, own):
            taken |= {one, other}
            yield _Cause(f"{one} and {other} look swapped", (*_flagged(own), *_flagged(others)))


def _fits(scores: Scores, other: str, others: Scores) -> bool:
    """Whether one column's statistics would be usual for the other, and are nearer to it than to their own."""
    is_nearer = False
    for statistic, score in scores.items():
        usual = others.get(replace(statistic, column=other))
        if statistic.name == "new" or (statistic.name == "share" and score.expected):
            continue  # These count the column's own usual values.
        if not usual:
            # A share that is always zero has no band, and neither has a value that is seldom frequent.
            has_categories = any(s.name == "share" and others[s].expected for s in others)
            is_foreign = (
                has_categories and score.value > 0.2 if statistic.name == "share" else score.value > 0.05
            )
            if score.flagged and is_foreign:
                return False
            is_nearer |= score.flagged
        elif score.flagged and not usual.low <= score.value <= usual.high:
            return False
        elif score.flagged:
            is_nearer |= abs(score.value - usual.expected) < abs(score.value - score.expected)
        elif (
            statistic.name in ("size", "length", "age", "empty")
            and not usual.low <= score.value <= usual.high
        ):
            return False
    return is_nearer


def _cause(scores: Scores) -> _Cause:
    flagged = _flagged(scores)
    shares = sorted(
        (s for s in scores if s.name == "share"), key=lambda s: scores[s].value - scores[s].expected
    )
    missing = [s for s in shares if s in flagged and scores[s].value <= scores[s].expected / 4]
    newcomers = [s for s in shares if not scores[s].expected]
    is_rescaled = any(s.name in ("size", "negative") for s in flagged)

    def kind(statistic: Statistic) -> str:
        # Where new values have replaced several usual ones, their spelling or size tells more.
        is_lost = statistic in missing and (not newcomers or (len(missing) == 1 and not is_rescaled))
        return "missing" if is_lost else statistic.name

    flagged.sort(key=lambda s: (_ORDER.index(kind(s)), -abs(scores[s].value - scores[s].expected)))
    first, score = flagged[0], scores[flagged[0]]
    if kind(first) == "missing":
        text = f"{first.column} {_listed([shown(s.value) for s in missing])} {'are' if missing[1:] else 'is'} missing"
        text += " or rare" * any(scores[s].value for s in missing)
        text += f" (usually {first.format(min(sum(scores[s].expected for s in missing), 1))})"
        text += "".join(f", and {shown(s.value)} is new" for s in newcomers)
    else:
        text = f"{first.column} {_predicate(first, score)}"
        text += "".join(f", such as {shown(s.value)}" for s in newcomers if first.name == "new")
    return _Cause(text, tuple(flagged), kind(first), score)


def _predicate(statistic: Statistic, score: Score) -> str:
    name, value, expected = statistic.name, score.value, score.expected
    if statistic.is_share:
        rows = "all" if value == 1 else "no" if value == 0 else f"{statistic.format(value)} of"
        return f"{statistic.label} in {rows} rows {_usually(statistic, score)}"
    if name == "age":
        days = abs(value - expected)
        span = f"{days * 24:.0f} hours" if days < 0.95 else "a day" if days < 1.5 else f"{days:,.0f} days"
        return f"is about {span} {'older' if value > expected else 'later'} than usual"
    if name in ("size", "largest"):
        factor = _factor(max(value / expected, expected / value))
        change = f"about {factor} times" if value > expected else f"about 1/{factor} of"
        change = f"about {value / expected:.0%} of" if 0.15 < value / expected < 1 else change
        return f"is {change} its usual size" + " in its largest tenth" * (name == "largest")
    what = "typical" if name == "length" else "long"
    lengths = f"a {what} value has {statistic.format(value)} characters {_usually(statistic, score)}"
    return f"{'is shorter than usual, as if cut' if value < expected else 'is longer than usual'}: {lengths}"


def _usually(statistic: Statistic, score: Score) -> str:
    return f"(usually {statistic.format(score.expected)})"


def _factor(ratio: float) -> str:
    """A change of unit is a power of ten, which ordinary noise should not blur."""
    power = round(log10(ratio))
    rounded = 10.0**power if power and abs(log10(ratio) - power) < 0.15 else float(f"{ratio:.2g}")
    return f"{rounded:,.12g}"


def _merged(causes: list[_Cause]) -> Iterator[_Cause]:
    """Columns that changed alike have one cause, and a lost group of rows shifts the mix in all columns."""
    causes.sort(key=lambda cause: -cause.score.expected if cause.kind == "missing" and cause.score else 0)
    while causes:
        first = causes.pop(0)
        related = [c for c in causes if (_is_mild(c) if first.kind == "missing" else _is_alike(first, c))]
        causes = [cause for cause in causes if cause not in related]
        if related and first.kind != "missing":
            others = _listed([cause.statistics[0].column for cause in related])
            first = replace(first, text=f"{first.text}; likewise {others}")
        yield _absorbing(first, related)


def _is_mild(cause: _Cause) -> bool:
    assert cause.score
    change = cause.score.value - cause.score.expected
    if cause.kind in ("size", "length", "longest"):
        return abs(log(cause.score.value / cause.score.expected)) < log(2)
    return cause.kind in ("missing", "share", "new", "largest") or (
        cause.statistics[0].is_share and abs(change) < 0.5
    )


def _is_alike(one: _Cause, other: _Cause) -> bool:
    assert one.score
    assert other.score
    if one.kind != other.kind:
        return False
    if one.kind in ("size", "largest", "length", "longest"):
        first, second = (log(score.value / score.expected) for score in (one.score, other.score))
    else:
        first, second = (score.value - score.expected for score in (one.score, other.score))
    return abs(first - second) <= 0.3 * max(abs(first), abs(second))


def _listed(names: list[str]) -> str:
    names = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
