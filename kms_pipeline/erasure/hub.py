"""The part of an erasure that concerns the hub, if the project runs one."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from kms_pipeline.erasure.hub_store import delete_rows, select_rows
from kms_pipeline.erasure.rows import Sought
from kms_pipeline.hub.admin import definition_of
from kms_pipeline.hub.connection import hub_session
from kms_pipeline.hub.definition import Store
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow

if TYPE_CHECKING:
    from kms_pipeline.erasure.erasing import Erased
    from kms_pipeline.erasure.finding import Findings


class HubRows(ExitStack):
    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project, self._stores = project, dict[Workflow, Store]()

    def __enter__(self) -> Self:
        if self._project.settings.hub:
            hub = definition_of(self._project)
            self._stores = {store.stage: store for store in hub.stores.values()}
            self._session = self.enter_context(hub_session(self._project, hub.options.url))
        return self

    def select(self, stage: Workflow, sought: Sought) -> list[dict[str, str | None]]:
        store = self._stores.get(stage)
        return select_rows(self._session, store, sought) if store and not store.replica else []

    def erase(self, findings: "Findings", erased: "Erased", *, keep: bool) -> None:
        for stage, store in (
            (stage, self._stores[stage]) for stage in findings.tables if stage in self._stores
        ):
            with self._session.transaction(keep=keep):
                sought = findings.sought_in(stage)
                erased.rows += delete_rows(self._session, store, sought, findings.filter(stage).is_in)
            erased.out_of_reach.append(
                f"What the hub's instances have pulled of {store.path}: erase the key in each of their projects, "
                "in its masked form if they get that. Rows that reach the hub later stay there until its cleanup."
            )
            if store.replica:
                erased.out_of_reach.append(
                    f"The hub's replica of {store.path}, until the row is deleted at its source."
                )
