"""The limits past which a day does not load: rejects, deletes and `expect` bounds."""

from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.quality import Bound
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.metrics import Metrics


class LimitError(DeliveryError):
    """An error that `--accept` overrides."""


def check_rejects(workflow: Workflow, rejected: int, read: int, identical: int, first: str = "") -> None:
    """`rejected` counts stage and raw together. `first` describes the first of them."""
    limit = workflow.table.max_rejects
    allowed = limit.rows(read) if limit else min(max(read * 5 // 100, 10), read - identical - 1)
    if rejected and rejected > allowed:
        raise LimitError(
            f"{rejected:,} of {read:,} rows were rejected, and max_rejects allows {allowed:,}. "
            + (f"The first is {first.rstrip('.')}. " if first else "")
            + f"See them with: kms rejects {workflow.topic.name}/{workflow.subtopic}"
        )


def check_deletes(workflow: Workflow, deletes: int, stored: int, *, full: bool) -> None:
    limit = workflow.table.max_deletes
    allowed = limit.rows(stored) if limit else max(stored // 10, 1) if full else deletes
    if deletes > allowed:
        raise LimitError(
            f"the delivery would delete {deletes:,} of {stored:,} rows, and max_deletes allows {allowed:,}"
            + ". If the file is cut short, get a whole one" * full
        )


def breaches(workflow: Workflow, metrics: Metrics) -> dict[str, str]:
    """For each metric outside its `expect` bounds, a sentence that says so."""
    found = {key: _breach(key, bound, metrics) for key, bound in workflow.expect.items()}
    return {key: sentence for key, sentence in found.items() if sentence}


def check_bounds(workflow: Workflow, metrics: Metrics) -> None:
    if errors := [
        s for key, s in breaches(workflow, metrics).items() if workflow.expect[key].severity == "error"
    ]:
        raise LimitError("; ".join(errors))


def _breach(key: str, bound: Bound, metrics: Metrics) -> str | None:
    if key not in metrics:
        return f"{key} was not reported, though 'expect' has bounds for it"
    value = metrics[key]
    if value is None:
        # An aggregate over no rows is not too large, but it has not reached a minimum either.
        return (
            None
            if bound.min is None
            else f"{key} has no value, and 'expect' asks for at least {bound.min:,.15g}"
        )
    if bound.min is not None and value < bound.min:
        return f"{key} is {value:,.15g}, and 'expect' asks for at least {bound.min:,.15g}"
    if bound.max is not None and value > bound.max:
        return f"{key} is {value:,.15g}, and 'expect' allows at most {bound.max:,.15g}"
    return None


def imbalance(before: int, inserts: int, deletes: int, after: int) -> str:
    return (
        f"{before:,} rows + {inserts:,} inserts - {deletes:,} deletes is not the {after:,} "
        "that were counted. Was the table changed by hand?"
    )
