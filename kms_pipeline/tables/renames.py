"""`was`: renames a table or a column in place, with its history, its before-images and its logs."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kms_pipeline.quality.statistics import PREFIX, parse_key
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relations, quote
from kms_pipeline.spec.workflows import Graph, Workflow, digest
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.state import renames as logs
from kms_pipeline.state.shapes import forgetting_staged, storing_shape


@dataclass
class Renames:
    """Each maps a new name to the former one."""

    tables: dict[str, str] = field(default_factory=dict)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """By table."""
    statements: list[str] = field(default_factory=list)


def pending_renames(session: Session, graph: Graph) -> Renames:
    """It changes nothing. A `was` whose former name is gone from the warehouse has done its work."""
    topic, found = graph.topic, Renames()
    if not topic.has_former_names:
        return found
    shapes: Mapping[str, Any] = logs.read_shapes(session, topic.name)
    for name, table in topic.tables.items():
        old = table.was if table.was and name not in shapes and table.was in shapes else name
        known = shapes[old]["columns"] if old in shapes else {}
        columns = {
            new: c.was for new, c in table.columns.items() if c.was and c.was in known and new not in known
        }
        if old == name and not columns:
            continue
        found.tables |= {name: old} if old != name else {}
        found.columns |= {name: columns} if columns else {}
        for before, after in zip(
            Relations(topic.name, old).all, Relations(topic.name, name).all, strict=True
        ):
            stored, is_refined = stored_columns(session, before), before.schema == f"{topic.name}_refined"
            is_refined |= before == Relations(topic.name, old).images("refined")
            found.statements += [
                f"ALTER TABLE {before} RENAME COLUMN {quote(was)} TO {quote(new)}"
                for new, was in columns.items()
                if was in stored
                and new not in stored
                and not (is_refined and _refined_keeps(graph, name, was))
            ]
            if stored and old != name:
                found.statements.append(f"ALTER TABLE {before} RENAME TO {quote(after.name)}")
    return found


def rename_in_logs(session: Session, graph: Graph, renames: Renames) -> None:
    """To be called in one transaction with the statements."""
    topic = graph.topic
    for new, old in renames.tables.items():
        logs.rename_table(session, topic.name, old, new)
    for name, shape in logs.read_shapes(session, topic.name).items():
        if name in topic.tables:
            stage = graph[f"stage/{name}"]
            session.run(
                f"{storing_shape(stage, _renamed_shape(shape, name, renames))}; {forgetting_staged(stage)}"
            )
    for name, columns in renames.columns.items():
        stage = graph[f"stage/{name}"]
        for new, old in columns.items():
            logs.rename_column(session, stage, old, new, _renamed_metrics(session, stage, old, new))
    # A spec that differs only by the names has loaded the same rows.
    former = {new: old for names in (renames.tables, *renames.columns.values()) for new, old in names.items()}
    for workflow in graph.values():
        own = renames.tables | renames.columns.get(workflow.subtopic, {})
        for names in (own, former):
            logs.replace_fingerprint(session, workflow, _fingerprint_with(workflow, names))


def _refined_keeps(graph: Graph, table: str, name: str) -> bool:
    """Whether refined itself still makes a column of the former name."""
    refined = graph.topic.tables[table].refined
    return bool(
        refined and (name in refined.columns or re.search(rf"\b{re.escape(name)}\b", refined.sql or ""))
    )


def _renamed_shape(shape: Any, table: str, renames: Renames) -> Any:
    columns = {old: new for new, old in renames.columns.get(table, {}).items()}
    tables = {old: new for new, old in renames.tables.items()}

    def column(name: Any) -> Any:
        return columns.get(name, name)

    references = shape.get("references") and {
        column(name): [tables.get(target, target), list(map(column, others)), as_, column(at)]
        for name, (target, others, as_, at) in shape["references"].items()
    }
    return shape | {
        "key": list(map(column, shape["key"])),
        "computed": list(map(column, shape["computed"])),
        "columns": {column(name): since for name, since in shape["columns"].items()},
        "references": references,
        "options": {option: column(name) for option, name in shape.get("options", {}).items()},
    }


def _renamed_metrics(session: Session, stage: Workflow, old: str, new: str) -> dict[str, str]:
    keys = (key for key in logs.metric_keys(session, stage) if key.startswith(f"{PREFIX}{old}_"))
    renamed = {key: f"{PREFIX}{new}{key.removeprefix(PREFIX + old)}" for key in keys}
    return {
        key: to
        for key, to in renamed.items()
        if (found := parse_key(stage.table, to)) and found.column == new
    }


def _fingerprint_with(workflow: Workflow, names: Mapping[str, str]) -> str:
    text = json.dumps(workflow.traits.shape(workflow), default=str, ensure_ascii=False)
    return digest(json.loads(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)))


def rename_in_readers(session: Session, project: Project, renamed: Graph, renames: Renames) -> None:
    """The same for the other topics whose references or SQL name these tables."""
    own = renamed.topic.name
    paths = {f"{own}/{new}": f"{own}/{old}" for new, old in renames.tables.items()}
    former = {new: old for names in (renames.tables, *renames.columns.values()) for new, old in names.items()}
    for graph in (graph for graph in project.graphs.values() if own in graph.topic.after):
        for name, shape in logs.read_shapes(session, graph.topic.name).items() if paths else ():
            if name in graph.topic.tables:
                session.run(
                    storing_shape(graph[f"stage/{name}"], _renamed_shape(shape, name, Renames(paths)))
                )
        for workflow in graph.values():
            for names in (renames.tables, former):
                logs.replace_fingerprint(session, workflow, _fingerprint_with(workflow, names))
