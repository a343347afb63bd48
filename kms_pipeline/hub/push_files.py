"""Which of the files that `kms hub push` is given make the delivery, and in which order."""

import posixpath
from collections.abc import Sequence
from datetime import date

from kms_pipeline.hub.definition import Store
from kms_pipeline.spec.delivery import NUMBER_FIELD
from kms_pipeline.spec.errors import DeliveryError, UsageError
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion, Part
from kms_pipeline.storage.archive import Archive
from kms_pipeline.storage.patterns import globs_of, matches, number_in


def copy_delivery(copies: Archive, store: Store, day: date, files: Sequence[str]) -> InputVersion:
    """Copies the files, so that the checksum is that of the rows even if the sender is still writing.

    A sidecar is among the files, or lies beside the file that it describes.
    """
    table, sidecars = store.table, {}
    for file in files:
        for pattern in table.sidecars(posixpath.basename(file)):
            glob = posixpath.basename(globs_of(pattern, [day])[0])
            sidecars[file, glob] = [one for one in files if matches(glob, posixpath.basename(one))]
    given = {one for found in sidecars.values() for one in found}
    data = [file for file in files if file not in given]
    if table.parts == "last":
        data = sorted(data, key=posixpath.basename)[-1:]
    beside = (
        found or [posixpath.join(posixpath.dirname(file), glob)]
        for (file, glob), found in sidecars.items()
        if file in data
    )
    names = dict.fromkeys(name for found in beside for name in found)
    parts, checks = (
        [copies.store_file(store.topic.name, store.name, day, f) for f in some] for some in (data, names)
    )
    if not parts:
        raise UsageError(f"These are only control files. Name the delivery of {store.path} too.")
    # Two numbered batches may hold the same bytes. Other parts that do count once.
    distinct = {part.name if table.is_numbered else part.sha256: part for part in parts}
    return InputVersion(tuple(distinct.values()), sidecars=tuple(checks))


def new_batches(
    session: Session, store: Store, day: date, parts: Sequence[Part], *, accept: bool
) -> list[Part]:
    """The numbered batches that the hub lacks, in order. They must follow its last one without a gap."""
    numbered = {}
    for part in parts:
        if (number := _number(store, day, part.name)) is None:
            raise UsageError(
                f"{part.name} has no batch number: it does not fit '{store.table.file}' for {day}."
            )
        numbered[number] = part
    pushed = "FROM hub.pushes WHERE table_name = :path AND only_for IS NULL"
    names = [part.name for part in parts]
    known = dict(
        session.rows(f"SELECT file, checksum {pushed} AND file = ANY(:names)", path=store.path, names=names)
    )
    for part in parts:
        if known.get(part.name, part.sha256) != part.sha256:
            raise DeliveryError(
                f"{part.name} was pushed before with other bytes, and a batch loads once. Send the changes as the "
                f"next batch, or correct its period in each instance: kms run {store.topic.name} --day DAY "
                f"--only {store.name} --file FILE"
            )
    new = {number: part for number, part in sorted(numbered.items()) if part.name not in known}
    if not new:
        return []
    expected = min(new)
    for name, *period in session.rows(
        f"SELECT file, data_date, hour {pushed} ORDER BY push DESC LIMIT 1", path=store.path
    ):
        last_day = store.topic.calendar.period(*period)
        following = (_number(store, last_day, name) or 0) + 1
        # Names that hold the period too may count from 1 again in each.
        restarts = min(new) < following and _pattern(store, last_day) != _pattern(store, day)
        if day < last_day or (min(new) < following and not restarts):
            raise DeliveryError(
                f"{new[min(new)].name} for {day} would load before {name}, which was pushed for {last_day}. "
                "Batches load in the order of their numbers. Nothing was pushed."
            )
        expected = min(min(new), 1) if restarts else following
    for wanted, (number, part) in enumerate(new.items(), start=expected):
        if number != wanted and not accept:
            raise DeliveryError(
                f"Batch {wanted} is missing, and {part.name} must wait for it. Nothing was pushed. "
                "To go on without it, add --accept"
            )
    return list(new.values())


def _pattern(store: Store, day: date) -> str:
    return posixpath.basename(globs_of(store.table.file or "", [day], number=NUMBER_FIELD)[0])


def _number(store: Store, day: date, name: str) -> int | None:
    return number_in(_pattern(store, day), name)
