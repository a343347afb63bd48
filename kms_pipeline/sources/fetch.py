"""A source that is a user's function, such as one that reads an API."""

import json
import os
import sys
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from kms_pipeline.sources.base import Source
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.archive import Archive
from kms_pipeline.storage.listing import Listing
from kms_pipeline.usercode.commands import run_command
from kms_pipeline.usercode.functions import variables_of

IMPORT_SECONDS = 120


class FetchSource(Source):
    """The function runs in a child process, so that a timeout can end it and a crash harms nothing else."""

    @staticmethod
    def feeds(stage: Workflow) -> bool:
        return stage.table.fetch is not None

    def archive(self, session: Session, day: date, listing: Listing) -> InputVersion:
        from kms_pipeline.sources.row_file import temporary_row_file  # It imports Arrow, which is slow.

        name, columns = self.stage.subtopic, self.table.columns
        headers = [column.from_[0] if column.from_ else own for own, column in columns.items()]
        variables = variables_of(self.stage, day, Warehouse(self.project).url)
        with temporary_row_file(name, day, str(self.table.fetch)) as file:
            self._call([str(file), *headers], variables, self.stage.timeout, session.check_interruption)
            if not file.exists():
                raise TransientError(f"{self.table.fetch}: its process ended before it had yielded all rows")
            return InputVersion((Archive(self.project).store_file(self.topic.name, name, day, str(file)),))

    def check(self) -> None:
        """Imports the function, and does not call it."""
        self._call([], {}, IMPORT_SECONDS, lambda: None)

    def _call(
        self,
        arguments: list[str],
        variables: dict[str, str],
        timeout: float | None,
        check: Callable[[], None],
    ) -> None:
        started, output = time.monotonic(), list[str]()

        def check_time() -> None:
            check()
            if timeout is not None and time.monotonic() - started > timeout:
                raise TransientError(f"it ran past its timeout of {timeout:g} s")

        with TemporaryDirectory(prefix="kms-") as folder:
            report = Path(folder, "error.json")
            child = [
                sys.executable,
                "-m",
                "kms_pipeline.sources.fetch_child",
                str(self.table.fetch),
                str(report),
            ]
            variables |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            try:
                run_command([*child, *arguments], self.project.root, variables, output.append, check_time)
            except TransientError as error:
                message, is_transient = f"{self.table.fetch}: {error}", True
                if report.exists():
                    message, is_transient = json.loads(report.read_text())
                raise (TransientError if is_transient else KmsError)(
                    message, details="\n".join(output)
                ) from None
