"""Runs a topic's `on_failure` commands, once for each failure."""

import time
from collections.abc import Callable

from kms_pipeline.alerts.diagnosis import Diagnosis, link_failures
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_lock
from kms_pipeline.state.attempts import STOPPED
from kms_pipeline.state.failed_attempts import FailedAttempt, mark_handled, unhandled_failures
from kms_pipeline.state.migrations import migrate
from kms_pipeline.usercode.commands import run_command, with_day

TIME_LIMIT = 30  # seconds for each command

Say = Callable[[str], None]


def run_on_failure(warehouse: Warehouse, graph: Graph, say: Say, warn: Say) -> int:
    """Returns for how many failures the commands ran. The warehouse remembers which ones are done.

    Call it also for a topic without `on_failure`, or its old failures are reported once it gets one.
    """
    topic, count = graph.topic, 0
    with warehouse.session() as session, topic_lock(session, f"{topic.name}/on_failure"):
        migrate(session)
        attempts = unhandled_failures(session, topic)
        wanted = [a for a in attempts if topic.on_failure and a.workflow in graph and a.error != STOPPED]
        if passed_over := {attempt.id for attempt in attempts} - {attempt.id for attempt in wanted}:
            mark_handled(session, passed_over, hook_ran=False)
        for run_id in dict.fromkeys(attempt.run_id for attempt in wanted):
            own = [attempt for attempt in wanted if attempt.run_id == run_id]
            linked = link_failures(Diagnosis(graph[a.workflow], a.day, "failed", a.error) for a in own)
            causes = [a for a, step in zip(own, linked, strict=True) if not step.cause and not a.is_repeat]
            if others := [attempt.id for attempt in own if attempt not in causes]:
                mark_handled(session, others, hook_ran=True)
            for attempt in causes:
                _run_commands(warehouse.project, topic, attempt, say, warn)
                mark_handled(session, [attempt.id], hook_ran=True)
            count += len(causes)
    return count


def _run_commands(project: Project, topic: Topic, failure: FailedAttempt, say: Say, warn: Say) -> None:
    """A command that fails or hangs does not keep the others from running."""
    variables = {
        "KMS_TOPIC": topic.name,
        "KMS_DAY": str(failure.day),
        "KMS_WORKFLOW": failure.workflow,
        "KMS_ERROR": failure.error[:10_000],  # A variable's size is limited.
    }
    for hook in topic.on_failure:
        try:
            run_command(with_day(hook.command, failure.day), project.root, variables, say, _timer())
        except KmsError as error:
            warn(f"on_failure of {topic.name}, {hook.command[0]}: {error}")


def _timer() -> Callable[[], None]:
    deadline = time.monotonic() + TIME_LIMIT

    def check() -> None:
        if time.monotonic() > deadline:
            raise KmsError(f"it was ended after {TIME_LIMIT} s")

    return check
