"""Copies a delivery's rows into the hub, inside the caller's transaction."""

import csv
import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa

from kms_pipeline.hub.definition import Store
from kms_pipeline.hub.push_files import new_batches
from kms_pipeline.parse import Batch, Reject
from kms_pipeline.parse.delivery import read_delivery
from kms_pipeline.quality.limits import LimitError, check_rejects
from kms_pipeline.spec.calendar import Hour, first_day, hour_of
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.relations import listed, quote
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import enclosed
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive


@dataclass
class Push:
    store: Store
    day: date
    only: str | None
    checksum: str = ""
    is_seed: bool = False
    rows: int = 0
    """The number of rows, including the rejected ones."""
    rejected: int = 0
    first_reject: str = ""
    notes: tuple[str, ...] = ()


def push_delivery(
    session: Session, push: Push, copies: Archive, version: InputVersion, *, accept: bool
) -> bool:
    """Returns False if the hub has these bytes already. Each instance accounts for the rejected records too."""
    store, is_numbered = push.store, push.store.table.is_numbered and not push.only
    push.checksum = hashlib.sha256(
        "".join(sorted(part.sha256 for part in version.parts)).encode()
    ).hexdigest()
    if is_numbered:
        version = replace(
            version, parts=tuple(new_batches(session, store, push.day, version.parts, accept=accept))
        )
    if not version.parts or (not is_numbered and _is_known(session, push)):
        return False
    files = read_delivery(version, copies.open, store.table, day=push.day, timezone=store.topic.timezone)
    for part, reading in files:
        number, before = session.value("SELECT nextval('hub.ids')"), push.rows
        for batch in reading:
            _copy_batch(session, push, number, part.name, batch)
        push.notes += tuple(reading.notes)
        push.checksum = part.sha256 if is_numbered else push.checksum
        present = [column for column in store.table.columns if column not in reading.absent]
        record_push(session, push, number, part.name, present, push.rows - before)
    if not accept:
        _check_rejects(push)
    return True


def record_push(session: Session, push: Push, number: int, name: str, columns: list[str], rows: int) -> None:
    session.run(
        """
        INSERT INTO hub.pushes
            (push, table_name, data_date, hour, only_for, checksum, file, columns, row_count, is_seed)
        VALUES (:number, :path, :day, :hour, :only, :checksum, :name, :columns, :rows, :is_seed)
        """,
        **_values(push),
        number=number,
        name=name,
        columns=columns,
        rows=rows,
        is_seed=push.is_seed,
    )


def _values(push: Push) -> dict[str, object]:
    period = {"day": first_day(push.day), "hour": hour_of(push.day)}
    return {"path": push.store.path, "only": push.only, "checksum": push.checksum, **period}


def _is_known(session: Session, push: Push) -> bool:
    """Whether the hub has these bytes for this period or, for a reference file, as its latest delivery."""
    return bool(
        session.value(
            """
            WITH own AS (SELECT * FROM hub.pushes WHERE table_name = :path AND (data_date, hour) <= (:day, :hour)
                                                    AND coalesce(only_for, :only, '') = coalesce(:only, ''))
            SELECT EXISTS (SELECT FROM own WHERE (data_date, hour, checksum) = (:day, :hour, :checksum))
                OR (:is_reference AND :checksum = (SELECT checksum FROM own ORDER BY period DESC, push DESC LIMIT 1))
            """,
            **_values(push),
            is_reference=push.store.table.is_reference_file and not push.only,
        )
    )


def _copy_batch(session: Session, push: Push, number: int, name: str, batch: Batch) -> None:
    store, deletions = push.store, _deletions(session, push, batch.rejects)
    push.rows += batch.rows.num_rows + len(batch.rejects)
    rows = batch.rows
    if deletions:  # Among the good rows, in the order of the file.
        records = [{**(one.values or {}), "_line": one.line} for one in deletions.values()]
        rows = pa.concat_tables([rows, pa.Table.from_pylist(records, rows.schema)]).sort_by("_line")
    if rows.num_rows:
        rows = rows.select(list(store.columns))
        for column, value in zip(store.period_columns, _period_values(push.day), strict=True):
            rows = rows.append_column(column, pa.repeat(value, rows.num_rows))
        session.copy(
            f"COPY {store.relation} ({listed([*rows.column_names, '_push'])}) FROM STDIN",
            pa.BufferReader(Batch(rows, [], 0).copy_data(number)),
        )
    if rejects := [one for index, one in enumerate(batch.rejects) if index not in deletions]:
        _copy_rejects(session, push, number, name, rejects)


def _deletions(session: Session, push: Push, rejects: list[Reject]) -> dict[int, Reject]:
    """The bad rows that meet `delete_when`, and so need only their key, by their index."""
    table = push.store.table
    candidates = [{**one.values, "_index": index} for index, one in enumerate(rejects) if one.values]
    if not candidates or not table.delete_when:
        return {}
    typed = ", ".join(
        f"(_r ->> '{name}')::{c.type.sql} AS {quote(name)}" for name, c in table.columns.items()
    )
    found = session.rows(
        f"""
        SELECT _index FROM (
            SELECT (_r ->> '_index')::integer AS _index, {typed} FROM jsonb_array_elements(:rows -> 'rows') AS _r
        ) AS {quote(push.store.name)} WHERE {enclosed(table.delete_when)}
        """,
        **push.store.topic.calendar.parameters(push.day),
        rows={"rows": candidates},
    )
    return {index: rejects[index] for (index,) in found}


def _period_values(period: date) -> list[str]:
    return [str(first_day(period)), *([period.start.isoformat()] if isinstance(period, Hour) else [])]


def _copy_rejects(session: Session, push: Push, number: int, name: str, rejects: list[Reject]) -> None:
    store, first, period = push.store, rejects[0], _period_values(push.day)
    key = [column for column in store.table.key if column in store.columns]
    push.rejected += len(rejects)
    push.first_reject = (
        push.first_reject or f"{name}:{first.line}: {first.column or 'the row'} {first.reason}"
    )

    def records(with_key: bool) -> Iterator[tuple[object, ...]]:
        for reject in (one for one in rejects if bool(one.key) == with_key):
            error = {"column": reject.column, "reason": reject.reason, "record": reject.record}
            values = dict(zip(store.table.key, reject.key or (), strict=with_key))
            yield number, *period, json.dumps(error), *(values[column] for column in key if with_key)

    for with_key in (True, False):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(records(with_key))
        columns = listed(["_push", *store.period_columns, "_reject", *key * with_key])
        session.copy(
            f"COPY {store.relation} ({columns}) FROM STDIN (FORMAT csv)", io.BytesIO(text.getvalue().encode())
        )


def _check_rejects(push: Push) -> None:
    try:
        check_rejects(push.store.stage, push.rejected, push.rows, 0)
    except LimitError:
        raise DeliveryError(
            f"{push.rejected:,} of {push.rows:,} rows were rejected, more than max_rejects allows. "
            f"The first: {push.first_reject}. Nothing was pushed. To push it all the same, add --accept"
        ) from None
