"""An idle sensor tick of an hourly topic, after a year against after a week."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.bench import query
from benchmarks.measures import ratio


def idle_hours(bench):
    with closing(_ticks(bench, 365)) as year, closing(_ticks(bench, 7)) as week:
        rounds = [(next(year), next(week)) for _ in range(101)]
    seconds = map(median, zip(*rounds, strict=True))
    yield ratio("An idle sensor tick, a year of hours against a week", *seconds, 2)


def _ticks(bench, days):
    """Yields each tick's seconds.

    Only the first and the last hour have a file. Dagster is taken to be in line with the log.
    """
    from dagster import DagsterInstance, build_sensor_context

    from kms_pipeline import build_definitions
    from kms_pipeline.defs.home import write_home
    from kms_pipeline.defs.sync import Sync
    from kms_pipeline.planning.series import CatchUp
    from kms_pipeline.runner.day import Runner
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.sql.connection import Warehouse

    folder, start = bench.folder(f"hours_{days}"), datetime.now(UTC).date() - timedelta(days=days)
    (folder / "topics").mkdir()
    (folder / "deliveries").mkdir()
    (folder / "kms.yaml").write_text(f'warehouse: "{bench.database(folder.name)}"\n')
    table = '{file: "orders_{date}.csv", days: any, key: [id], delivery: delta, columns: {id: bigint}}'
    (folder / "topics/shop.yaml").write_text(
        f"{{topic: shop, every: hour, start: {start}, settle: 0, tables: {{orders: {table}}}}}"
    )
    project, definitions = load_project(folder), build_definitions(folder)
    graph, sensor = project.graph("shop"), definitions.resolve_sensor_def("shop_due")
    with (
        closing(Warehouse(project)) as warehouse,
        DagsterInstance.from_config(str(write_home(project))) as instance,
    ):
        for hour in (graph.topic.start, graph.topic.last_due_day(datetime.now(UTC))):
            (folder / f"deliveries/orders_{hour}.csv").write_text("id\n1\n")
        CatchUp(Runner(warehouse), [graph]).run()
        query(warehouse.url, "VACUUM ANALYZE")
        while True:
            with warehouse.session() as session:
                cursor = f"{int(time.time())} {Sync(instance, session, project, graph).fingerprint()}"
            with build_sensor_context(instance=instance, definitions=definitions, cursor=cursor) as context:
                started = time.perf_counter()
                tick = sensor.evaluate_tick(context)
                seconds = time.perf_counter() - started
            assert tick.skip_message.startswith("All is loaded"), tick
            yield seconds
