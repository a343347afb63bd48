"""An idle sensor tick of an hourly topic, after a year against after a week."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from benchmarks.bench import Contender, query
from benchmarks.measures import ratio
from benchmarks.sensors import median_ticks
from kms_pipeline.defs.home import write_home
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.day import Runner
from kms_pipeline.spec.project import load_project
from kms_pipeline.sql.connection import Warehouse


def idle_hours(bench):
    year, week = (Hourly(bench, days) for days in (365, 7))
    seconds = median_ticks([year, week], Hourly.cursor)
    yield ratio("An idle sensor tick, a year of hours against a week", *seconds, 2)


class Hourly(Contender):
    """Only the first and the last hour have a file."""

    def __init__(self, bench, days):
        super().__init__(bench, f"hours_{days}", None)
        folder, start = self.folder, datetime.now(UTC).date() - timedelta(days=days)
        (folder / "topics").mkdir()
        (folder / "deliveries").mkdir()
        (folder / "kms.yaml").write_text(f'warehouse: "{self.url}"\n')
        table = '{file: "orders_{date}.csv", days: any, key: [id], delivery: delta, columns: {id: bigint}}'
        (folder / "topics/shop.yaml").write_text(
            f"{{topic: shop, every: hour, start: {start}, settle: 0, tables: {{orders: {table}}}}}"
        )
        self._project = load_project(folder)
        self._graph = graph = self._project.graph("shop")
        for hour in (graph.topic.start, graph.topic.last_due_day(datetime.now(UTC))):
            (folder / f"deliveries/orders_{hour}.csv").write_text("id\n1\n")
        with closing(Warehouse(self._project)) as warehouse:
            CatchUp(Runner(warehouse), [graph]).run()
        query(self.url, "VACUUM ANALYZE")

    def cursor(self):
        """One which says that Dagster is in line with the log."""
        from dagster import DagsterInstance

        from kms_pipeline.defs.sync import Sync

        with (
            closing(Warehouse(self._project)) as warehouse,
            warehouse.session() as session,
            DagsterInstance.from_config(str(write_home(self._project))) as instance,
        ):
            return f"{int(time.time())} {Sync(instance, session, self._project, self._graph).fingerprint()}"
