"""Passes an erasure on to rows that come later: an order of an erased customer takes its lines with it."""

import getpass
import os
from collections.abc import Iterable
from datetime import date

from kms_pipeline.erasure.reach import links_to
from kms_pipeline.erasure.rows import texts_of
from kms_pipeline.parse.keys import Key, KeyFilter, KeySet
from kms_pipeline.sources.archived import ArchivedFile, archived_files, reading_of, search
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relations
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import IS_REAL
from kms_pipeline.sql.session import Session
from kms_pipeline.state.erasures import name_of, read_secret, record_erasures, set_finished
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.erased import erased_rows, is_among


def passes_on(project: Project, stage: Workflow) -> bool:
    """Whether the table's rows go with another table's, and take further rows with them."""
    return bool(stage.erased_with) and any(
        link.options.on_erase == "delete" for link in links_to(project, stage)
    )


def record_staged(
    session: Session, project: Project, stage: Workflow, day: date, version: InputVersion
) -> None:
    """After stage has dropped rows of this delivery."""
    if passes_on(project, stage):
        paths = {part.path for part in version.parts}
        files = archived_files(session, project, stage, [day])
        record_dropped(session, project, stage, (file for file in files if file.part.path in paths))


def record_dropped(
    session: Session, project: Project, stage: Workflow, files: Iterable[ArchivedFile]
) -> None:
    """Records the keys of the files' rows that reference an erased key, unless they are somebody else's in raw."""
    if not (erased := erased_rows(session, stage)):
        return
    keys = set()
    for file in files:
        with reading_of(Archive(project), file) as reading:
            keys |= {erased.key_of(row.literals, stage.table.key) for row in search(reading, erased).rows}
    keys -= {(), *_of_others(session, stage, erased, sorted(keys - {()}))}
    hashes = KeySet(read_secret(session), {}).including(keys).hashes
    new = record_erasures(session, name_of(stage), hashes, user_name())
    set_finished(session, name_of(stage), new, finished=True)


def _of_others(session: Session, stage: Workflow, erased: KeyFilter, keys: list[Key]) -> set[Key]:
    raw, key = Relations.of(stage).raw, stage.table.key
    names = list(dict.fromkeys([*key, *(name for names, _ in erased.rules for name in names)]))
    if not set(names) <= (columns := stored_columns(session, raw)).keys():
        return set()
    among = is_among({name: columns[name] for name in key}, keys, "_t") + f" AND {IS_REAL}" * (
        "_embryo" in columns
    )
    rows = [
        dict(zip(names, row, strict=True))
        for row in session.rows(f"SELECT {texts_of(names)} FROM {raw} AS _t WHERE {among}")
    ]
    return {
        erased.key_of(row, key)
        for row in rows
        if not any(erased.key_of(row, names) in sought for names, sought in erased.rules)
    }


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return f"uid {os.getuid()}"
