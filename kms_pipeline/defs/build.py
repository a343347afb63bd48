"""A project as Dagster's definitions. Building them reads the spec, and needs no warehouse."""

import os

import dagster as dg

from kms_pipeline.defs.assets import topic_assets, topic_job
from kms_pipeline.defs.due import due_sensor
from kms_pipeline.defs.failure import failure_sensor
from kms_pipeline.defs.hub import cleanup_schedules
from kms_pipeline.defs.resource import WarehouseResource
from kms_pipeline.defs.work import work
from kms_pipeline.hub.own_topics import without_hub_topics
from kms_pipeline.spec.project import load_project


def build_definitions(path: str | os.PathLike[str] | None = None) -> dg.Definitions:
    project = load_project(path)
    assets, jobs, sensors = [], [], []
    for name, graph in without_hub_topics(project).graphs.items():
        assets.append(topic_assets(project, graph, work))
        jobs.append(topic_job(graph, assets[-1]))
        sensors += [due_sensor(project.root, graph, jobs[-1]), failure_sensor(project.root, name)]
    return dg.Definitions(
        assets=assets,
        schedules=cleanup_schedules(project),
        jobs=jobs,
        sensors=sensors,
        resources={"warehouse": WarehouseResource(project=str(project.root))},
    )
