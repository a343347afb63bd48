"""Copies a delivery's files into the hub, inside the caller's transaction."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow as pa

from kms_pipeline.hub.definition import Store
from kms_pipeline.parse import Batch, Reject, read
from kms_pipeline.spec.relations import listed
from kms_pipeline.sql.session import Session


@dataclass
class Push:
    store: Store
    day: date
    only: str | None
    checksum: str
    rows: int = 0
    """The number of rows, including the rejected ones."""
    rejected: int = 0
    first_reject: str = ""
    notes: tuple[str, ...] = ()


def is_known(session: Session, push: Push) -> bool:
    """Whether the hub has these bytes for this period or, for a reference file, as its latest delivery."""
    return bool(
        session.value(
            """
            WITH own AS (SELECT * FROM hub.pushes WHERE table_name = :path AND data_date <= :day
                                                    AND coalesce(only_for, :only, '') = coalesce(:only, ''))
            SELECT EXISTS (SELECT FROM own WHERE (data_date, checksum) = (:day, :checksum))
                OR (:is_reference
                    AND :checksum = (SELECT checksum FROM own ORDER BY data_date DESC, push DESC LIMIT 1))
            """,
            path=push.store.path,
            day=push.day,
            only=push.only,
            checksum=push.checksum,
            is_reference=push.store.table.is_reference_file and not push.only,
        )
    )


def copy_file(session: Session, push: Push, path: Path, name: str) -> None:
    """A rejected record is a row too, with its reason and key, so that each instance accounts for it."""
    store, number, before = push.store, session.value("SELECT nextval('hub.ids')"), push.rows
    reading = read(path, name, store.table, day=push.day, timezone=store.topic.timezone)
    columns = listed([*store.columns, "_data_date", "_push"])
    for batch in reading:
        if batch.rows.num_rows:
            session.copy(
                f"COPY {store.relation} ({columns}) FROM STDIN (FORMAT csv)",
                pa.BufferReader(_good_rows(push, batch, number)),
            )
        if batch.rejects:
            _copy_rejects(session, push, number, name, batch.rejects)
        push.rows += batch.rows.num_rows + len(batch.rejects)
    push.notes += tuple(reading.notes)
    session.run(
        "INSERT INTO hub.pushes VALUES (:number, :path, :day, :only, :checksum, :name, :columns, :rows)",
        number=number,
        path=store.path,
        day=push.day,
        only=push.only,
        checksum=push.checksum,
        name=name,
        columns=[column for column in store.table.columns if column not in reading.absent],
        rows=push.rows - before,
    )


def _good_rows(push: Push, batch: Batch, number: int) -> pa.Buffer:
    days = pa.repeat(str(push.day), batch.rows.num_rows)
    rows = batch.rows.select(list(push.store.columns)).append_column("_data_date", days)
    return Batch(rows, [], 0).copy_data(number)


def _copy_rejects(session: Session, push: Push, number: int, name: str, rejects: list[Reject]) -> None:
    store, first = push.store, rejects[0]
    key = [column for column in store.table.key if column in store.columns]
    push.rejected += len(rejects)
    push.first_reject = (
        push.first_reject or f"{name}:{first.line}: {first.column or 'the row'} {first.reason}"
    )

    def records(with_key: bool) -> Iterator[tuple[object, ...]]:
        for reject in (one for one in rejects if bool(one.key) == with_key):
            error = {"column": reject.column, "reason": reject.reason, "record": reject.record}
            values = dict(zip(store.table.key, reject.key or (), strict=with_key))
            yield number, push.day, json.dumps(error), *(values[column] for column in key if with_key)

    for with_key in (True, False):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(records(with_key))
        columns = listed(["_push", "_data_date", "_reject", *key * with_key])
        session.copy(
            f"COPY {store.relation} ({columns}) FROM STDIN (FORMAT csv)", io.BytesIO(text.getvalue().encode())
        )
