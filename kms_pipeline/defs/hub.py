"""The job `hub_cleanup` and its schedule, in a project that runs a hub."""

import dagster as dg

from kms_pipeline.hub.admin import cleanup
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project, load_project


def cleanup_schedules(project: Project) -> list[dg.ScheduleDefinition]:
    if not project.settings.hub:
        return []

    @dg.op(name="hub_cleanup_tables")
    def clean(context: dg.OpExecutionContext) -> None:
        try:
            results = cleanup(load_project(project.root))
        except KmsError as error:
            raise dg.Failure(str(error)) from None
        for cleaned in results:
            context.log.info(f"{cleaned.table}: {cleaned.dropped:,} rows dropped, {cleaned.kept:,} kept")
            for day, instances in cleaned.held.items():
                context.log.warning(f"{cleaned.table}: {', '.join(instances)} must still load {day}'s rows")

    @dg.job(
        description="Drops the hub's rows that all instances have loaded.",
        executor_def=dg.in_process_executor,
    )
    def hub_cleanup() -> None:
        clean()

    topics = project.settings.hub.topics
    zones = (graph.topic.timezone for name, graph in project.graphs.items() if name in topics)
    daily = dg.ScheduleDefinition(
        job=hub_cleanup,
        cron_schedule="0 12 * * *",  # Away from the night's pushes and pulls, which its locks would hold up.
        execution_timezone=next(zones, "UTC"),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return [daily]
