"""Brings an instance's archived pulls in line with the masks and filters that its hub has now."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.connection import batches_of
from kms_pipeline.hub.disclosure import is_identifying
from kms_pipeline.hub.membership import claim
from kms_pipeline.hub.pull import archive_files, write_batch
from kms_pipeline.hub.redaction import Redaction, joined_keys
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relations, listed
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import period_column
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.baselines import read_baselines
from kms_pipeline.state.hub_instance import pulled_versions
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive

RemovedKeys = dict[tuple[str, str], set[str]]
"""By topic and table."""


@dataclass
class Refreshed:
    """One table's new input versions, which are archived and acknowledged, but not yet in the log."""

    stage: Workflow
    number: int
    """What the hub takes back when the refresh has ended."""
    departed: set[tuple[str, ...]]
    redaction: Redaction
    versions: dict[date, InputVersion] = field(default_factory=dict)
    pulled_again: int = 0
    has_other_keys: bool = False
    """The filter or a key's mask has changed, so any key that the table ever had may be exposed."""
    lost_values: bool = False
    """Rows or values were removed and not replaced, because the hub had cleaned them up."""


def refresh_table(project: Project, session: Session, stage: Workflow, removed: RemovedKeys) -> Refreshed:
    """Call it for a table after those that it references. It adds its own keys to `removed`."""
    graph, table = project.graph(stage.topic.name), stage.table
    with batches_of(project, stage) as batches:
        claim(session, project, batches, pulls=False)
        number, departed = batches.begin_refresh()
        unwanted = {table.key: joined_keys(table, departed)}
        for link in (link for link in graph.layer("raw", stage).links if not link.is_to_itself):
            parents = removed.get((link.target_topic.name, link.target_name), set())
            unwanted.setdefault(tuple(link.pairs.values()), set()).update(parents)
        redaction = Redaction(table, unwanted, set(unwanted[table.key]), collects_keys=bool(table.key))
        result = Refreshed(stage, number, departed, redaction)
        versions, raw = pulled_versions(session, stage), graph.layer("raw", stage)
        if baseline := read_baselines(session, [raw]).get(raw):
            _check_baseline(
                session, batches, baseline, [period for period in versions if period < baseline], departed
            )
        for period, old in versions.items():
            if baseline and period < baseline:
                continue
            # Until it is acknowledged, a batch's rows count as not taken, so a kill must take the reopening back.
            with batches.session.transaction(), tempfile.TemporaryDirectory(prefix="kms-") as folder:
                new = _refresh_period(Archive(project), batches, period, old, Path(folder), result)
            if new != old:
                result.versions[period] = new
    removed[stage.topic.name, stage.subtopic] = redaction.removed_keys
    return result


def departed_condition(table: Table, departed: set[tuple[str, ...]]) -> str:
    """The condition that a row has one of these keys."""
    typed = ", ".join(f"(value ->> {n})::{table.columns[name].type.sql}" for n, name in enumerate(table.key))
    keys = literal({"keys": list(departed)})
    return f"({listed(table.key)}) IN (SELECT {typed} FROM jsonb_array_elements({keys} -> 'keys'))"


def _check_baseline(
    session: Session, batches: Batches, baseline: date, earlier: list[date], departed: set[tuple[str, ...]]
) -> None:
    """No rebuild reaches the rows from before a baseline, so a refresh must not claim to have cleaned them."""
    stage, names = batches.stage, Relations.of(batches.stage)
    with batches.session.transaction(keep=False):
        is_exposed = any(batch.exposed or batch.narrowed for batch in map(batches.reopen, earlier) if batch)
    column = period_column(stage.topic)
    since = {names.raw: column, names.images("raw"): column, names.history: "valid_from"}
    if is_exposed or any(
        session.value(
            f"SELECT true FROM {relation} WHERE {name} < :period AND {departed_condition(stage.table, departed)}",
            **stage.topic.calendar.parameters(baseline),
        )
        for relation, name in since.items()
        if departed and stored_columns(session, relation)
    ):
        raise KmsError(
            f"What {batches.path} may no longer show lies in its rows from before {baseline}, which are not in the "
            "archive and cannot be loaded again. Drop this warehouse and its archive, and run in the hub's project: "
            f"kms hub seed {batches.instance} --from PROJECT --afresh"
        )


def _refresh_period(
    archive: Archive, batches: Batches, period: date, old: InputVersion, folder: Path, result: Refreshed
) -> InputVersion:
    """Rows that the hub still has are pulled again. From the others, what is exposed is removed."""
    batch, redaction = batches.reopen(period), result.redaction
    exposed, narrowed = (batch.exposed, batch.narrowed) if batch else ([], False)
    table = batches.stage.table
    result.has_other_keys |= narrowed or any(is_identifying(table, name) for name in exposed)
    with ExitStack() as stack:
        files = None
        if batch and batch.opened and (exposed or narrowed):
            files = write_batch(folder, batches, period, batch.opened)
        if is_pulled := files is not None:
            exposed, narrowed = [], False
            result.pulled_again += 1
        if not (is_pulled or exposed or narrowed or any(redaction.unwanted.values())):
            files = []
        elif files is None:
            files = [stack.enter_context(archive.open(part)) for part in old.parts]
        targets = [folder / f"redacted{number}" for number in range(len(files))]
        changed = [
            redaction.rewrite(file, target, exposed, narrowed=narrowed)
            for file, target in zip(files, targets, strict=True)
        ]
        result.lost_values |= any(changed) and bool(exposed or narrowed)
        new = archive_files(archive, batches.stage, period, targets) if is_pulled or any(changed) else old
    if batch and not batches.acknowledge(batch.batch, new):
        raise TransientError("The hub was changed during the refresh. Run it again.")
    return new
