"""Erases what was found, and says what is out of reach."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kms_pipeline.erasure import texts
from kms_pipeline.erasure.along import user_name
from kms_pipeline.erasure.files import Cleared, clear
from kms_pipeline.erasure.finding import Findings
from kms_pipeline.erasure.reach import links_to
from kms_pipeline.erasure.rows import tables_holding
from kms_pipeline.parse.formats.choice import refusing_damage
from kms_pipeline.parse.keys import Key
from kms_pipeline.sources.archived import ArchivedFile
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.links import Link
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relations, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import mark_stale
from kms_pipeline.state.erasures import mark_checked, name_of, record_erasures, set_finished
from kms_pipeline.state.quotations import delete_findings, delete_rejects
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.erased import is_among
from kms_pipeline.tables.history import join_equal_versions
from kms_pipeline.tables.stage import lock_stage

# A half-archived file that has not grown for this long is a killed run's, and may hold the person.
_DRAFT_SECONDS = 60


@dataclass
class Erased:
    """What an erasure has done, or what a dry run has found to do."""

    rows: Counter[str] = field(default_factory=Counter)
    """Deleted, by table."""
    texts: Counter[str] = field(default_factory=Counter)
    """How many rows quoted a value, by table."""
    rewritten: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    reloaded: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the erasure has not finished."""

    @property
    def found_nothing(self) -> bool:
        return not (self.rows or self.texts or self.rewritten or self.removed)


def erase_in_warehouse(
    session: Session, project: Project, findings: Findings, erased: Erased, *, keep: bool
) -> None:
    """One transaction records the keys and does all that needs them, or the person's values, in plain text.

    So whatever a kill leaves undone after it can be found by the hashes. A dry run rolls it back.
    """
    quoted = findings.quotations()
    with session.transaction(keep=keep):
        for stage, table in findings.tables.items():
            lock_stage(session, stage)
            session.run("SET LOCAL TimeZone = :zone", zone=stage.topic.timezone)
            erased.rows += findings.rows_of(stage).count()
            erased.rows["etl.rejects"] += delete_rejects(session, findings.rejects(stage))
            if keys := findings.keys.get(name_of(stage)):
                erased.rows["etl.findings"] += delete_findings(session, stage, keys)
            mark_stale(session, [(stage, day) for file in table.naming for _, day in file.used_by])
        erased.rows = +erased.rows
        for stage in reversed(findings.tables) if keep and erased.rows else ():
            findings.rows_of(stage).delete()
            for link in links_to(project, stage):
                _point_away(session, link, findings.keys.get(name_of(stage), []))
        erased.texts += texts.clear_logs(session, quoted, findings.values)
        erased.texts += texts.clear_dagster(session, project, quoted, keep=keep)
        for path in texts.state_files(project, quoted):
            erased.rewritten.append(str(path))
            if keep:
                texts.clear_file(path, quoted)
        for name in findings.keys:
            hashes = findings.key_set(name).hashes
            record_erasures(session, name, hashes, user_name())
            if erased.rows or any(table.naming for table in findings.tables.values()):
                set_finished(session, name, hashes, finished=False)


def _point_away(session: Session, link: Link, keys: list[Key]) -> None:
    """For the rows that stay. A rebuild does the same, but not for those from before a baseline."""
    options = link.options
    if not options.as_ or options.on_erase == "delete" or (options.unknown == "embryo" and not options.at):
        return
    number = "-1" if options.unknown in ("singleton", "reject") else "NULL"
    names, pointer = Relations(link.topic.name, link.table), quote(options.as_)
    table = link.topic.tables[link.table]
    for relation in (names.raw, names.images("raw"), names.history, names.images("hist")):
        if {options.as_, *link.pairs.values()} <= (columns := stored_columns(session, relation)).keys():
            among = is_among({name: columns[name] for name in link.pairs.values()}, keys, "_t")
            session.run(f"UPDATE {relation} AS _t SET {pointer} = {number} WHERE {among}")
            # A new pointer had opened a version. One that has a number stays, since rows may point at it.
            if relation == names.history and not table.dated_by and not table.version_key:
                join_equal_versions(session, relation, table, among)


def erase_in_archive(
    session: Session, project: Project, findings: Findings, erased: Erased, *, keep: bool
) -> None:
    archive, filters = Archive(project), {stage: findings.filter(stage) for stage in findings.tables}
    naming = [file for table in findings.tables.values() for file in table.naming]
    unreadable = {
        file: error for table in findings.tables.values() for file, error in table.unreadable.items()
    }
    checksums = {file.part.sha256 for file in (*naming, *unreadable)}
    # After a kill, the table's own copy may be clean while another table's is not yet.
    checksums |= {
        file.part.sha256
        for t in findings.tables.values()
        for file in t.files
        if keep and archive.is_rewritten(file.part)
    }
    copies = [file for file in findings.copies if file.part.sha256 in checksums and file not in unreadable]
    for file in dict.fromkeys([*naming, *copies]):
        try:
            cleared = clear(session, project, file, filters) if keep else _foreseen(file)
        except DeliveryError as error:
            unreadable[file] = error
            continue
        _note(erased, archive, file, cleared, findings, keep=keep)
    lost = {file.part.sha256 for file in unreadable}
    unreadable |= {
        f: DeliveryError("")
        for f in copies
        if f.part.sha256 in lost and not f.used_by and archive.has(f.part)
    }
    for file, failure in unreadable.items():
        if file.used_by or not isinstance(failure, DeliveryError):
            cause = findings.quotations().replaced(str(failure)).rstrip(".")
            erased.out_of_reach.append(f"{archive.locate(file.part)} could not be searched: {cause}.")
            continue
        erased.removed.append(archive.locate(file.part))
        if keep:
            archive.remove(file.part)
    for table in findings.tables.values():
        for file in table.sidecars:
            _note(erased, archive, file, Cleared("clean"), findings, keep=True)
        if keep:
            for file in (
                file for file, found in table.files.items() if not found.rows and file not in copies
            ):
                mark_checked(session, name_of(table.stage), file.part)
    if keep:
        archive.remove_drafts(_DRAFT_SECONDS, wait=True)


def _foreseen(file: ArchivedFile) -> Cleared:
    if file.stage.table.convert and not file.part.is_pulled:
        return Cleared("left", "'convert' has no reverse") if file.used_by else Cleared("removed")
    return Cleared("rewritten")


def _note(
    erased: Erased, archive: Archive, file: ArchivedFile, cleared: Cleared, findings: Findings, *, keep: bool
) -> None:
    place = archive.locate(file.part)
    if cleared.result == "left":
        erased.out_of_reach.append(
            f"{place} still holds the rows, because {cleared.reason}. They are never loaded again."
        )
        return
    if cleared.result == "removed":
        erased.removed.append(place)
        return
    erased.rewritten += [place] * (cleared.result == "rewritten")
    if not keep:
        return
    try:
        with archive.open(file.part) as path, refusing_damage(file.part.name):
            if findings.values.are_in(path, file.stage.table.format.encoding):
                erased.out_of_reach.append(
                    f"{place} holds one of the erased values outside the erased rows, "
                    "such as in another row, a parent record or another member of a zip."
                )
    except DeliveryError as error:
        erased.out_of_reach.append(f"{place} could not be searched: {error}")


def copies_left(session: Session, project: Project, findings: Findings, *, is_done: bool) -> Iterator[str]:
    """The tables that still hold one of the person's values. Beforehand, only delivered copies can be told."""
    holding = tables_holding(session, project, findings.values)
    stages = (w for graph in project.graphs.values() for w in graph.values() if w.traits.reads_source)
    for stage in (stage for stage in stages if stage not in findings.tables):
        names = Relations.of(stage)
        if found := [one.label for one in (names.raw, names.history) if one.label in holding]:
            holding = [label for label in holding if label not in (one.label for one in names.all)]
            yield (
                f"{found[0]} was delivered a copy of one of the erased values, which its archived files hold too. "
                f"Erase those rows of {'/'.join(name_of(stage))} as well, by their keys or with 'on_erase: delete'."
            )
    for label in holding if is_done else ():
        yield f"{label} holds one of the erased values in a row that was not erased."


def out_of_reach(project: Project, findings: Findings) -> Iterator[str]:
    """What the spec and the findings show of places that an erasure does not change."""
    for stage, table in findings.tables.items():
        path = f"{stage.topic.name}/{stage.subtopic}"
        if broken := sum(len(found.without_key) for found in table.files.values()):
            yield (
                f"{broken:,} broken record(s) of {path} have no readable key, and may be this person's. "
                f"See: kms rejects {path}"
            )
        for link in links_to(project, stage):
            if link.options.on_erase == "keep":
                yield (
                    f"Rows of {link.topic.name}/{link.table} keep the key in '{link.column}'. "
                    "With 'on_erase: delete' on that reference, they are erased too."
                )
        yield _source(stage, path)
    topics = {stage.topic.name for stage in findings.tables}
    readers = (g for g in project.graphs.values() if topics & {g.topic.name, *g.topic.after})
    if code := [
        f"{w.topic.name}/{w.name}" for graph in readers for w in graph.values() if w.traits.is_external
    ]:
        yield f"Whatever {', '.join(code)} wrote or sent."
    yield "Backups and earlier versions of the warehouse and the archive, and PostgreSQL's own log and WAL."
    yield "Copies that others have made: exports, dbt's models, saved reports, and alerts that were sent."


def _source(stage: Workflow, path: str) -> str:
    if stage.topic.hub_of(stage.table):
        return (
            f"The hub that feeds {path}, unless this project runs it. Erase the key in the hub's project too."
        )
    if stage.table.is_queried:
        return f"The system that {path} is read from."
    return f"The sender's files of {path}, also those in the folder that they are delivered to."
