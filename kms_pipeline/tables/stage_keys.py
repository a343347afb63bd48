"""The keys of the staged rows: which come more than once, and what a later snapshot is compared with."""

import uuid
from typing import IO

from kms_pipeline.spec.relations import Relations, joined, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.snapshots import write_bucket
from kms_pipeline.tables.ahead import ahead
from kms_pipeline.tables.form import form_of
from kms_pipeline.tables.shortcuts import POSITION, is_plain_snapshot, pays
from kms_pipeline.tables.stage_input import Staged
from kms_pipeline.tables.user_objects import triggers_of


class StagedKeys:
    """`hashes` is to be given each batch of the delivery. They spare the server a sort of all keys."""

    def __init__(self, session: Session, stage: Workflow, staged: Staged, file: IO[bytes]) -> None:
        # Arrow takes long to import, and most commands stage nothing.
        from kms_pipeline.tables.row_hashes import RowHashes

        self._session, self._stage, self._staged, self._names = session, stage, staged, Relations.of(stage)
        self._form = form_of(session, stage)
        # Snapshots are compared by the transactions that wrote the rows, which shards do not have in common.
        hashes = RowHashes(
            stage.table, file, whole_rows=is_plain_snapshot(stage.table) and not self._form.is_portable
        )
        self.hashes = hashes if stage.table.key and hashes.is_useful else None
        self._dropped: list[int] = []

    def drop_identical(self, *, is_all_hashed: bool) -> None:
        """Notes the repeated keys, and leaves one of each set of identical rows."""
        session, staged, hashes = self._session, self._staged, self.hashes
        # A trigger may store other values than were hashed.
        if hashes and (not is_all_hashed or not pays(staged.rows) or triggers_of(session, self._names.stage)):
            hashes = None
        suspects = hashes.possible_repeats() if hashes else None
        if staged.rows > 1000:
            self._form.analyze(self._names.stage, self._stage.table.key)
        is_suspect = self._form.staged_at(suspects) if suspects else "true"
        if suspects != []:
            self._note_repeated(is_suspect)
        if staged.repeated_keys:
            self._delete_copies(is_suspect)
        if hashes and hashes.whole_rows and (suspects or not staged.identical):
            staged.snapshot = uuid.uuid4().hex
            staged.writer = session.value(f"SELECT xmin::text FROM {self._names.stage} LIMIT 1")
            if suspects and staged.identical:
                left = session.rows(f"SELECT {POSITION} FROM {self._names.stage} AS _s WHERE {is_suspect}")
                self._dropped = list(set(suspects) - {position for (position,) in left})

    def store_hashes(self) -> None:
        if self.hashes and self._staged.snapshot:
            with ahead(self.hashes.stored(self._dropped)) as buckets:
                for bucket, data in buckets:
                    write_bucket(self._session, self._stage, self._staged.snapshot, bucket, data)

    def _note_repeated(self, condition: str) -> None:
        names, key = self._names, listed(self._stage.table.key)
        # With nearly every key a group of its own, sorting is quicker than hashing.
        with self._form.planning_without("hashagg"):
            self._staged.repeated_keys = self._session.run(
                f"""
                INSERT INTO {names.noted_keys} ({key}, _repeated)
                SELECT {key}, true FROM {names.stage} AS _s WHERE {condition} GROUP BY {key} HAVING count(*) > 1
                """
            )

    def _delete_copies(self, condition: str) -> None:
        """Of identical rows, the one stays that `duplicates` would choose by position."""
        names, table, staged = self._names, self._stage.table, self._staged
        direction = "ASC" if table.duplicates.keep == "first" else "DESC"
        staged.identical = self._form.drop_staged_copies(
            f"""
            row_number() OVER (PARTITION BY {listed(table.columns, "_s")}
                               ORDER BY _part {direction}, _line {direction}) AS _copy
            FROM {names.stage} AS _s
            JOIN {names.noted_keys} AS _k ON {joined(table.key, "_k", "_s")} AND _k._repeated
            WHERE {condition}
            """
        )
        staged.rows -= staged.identical
