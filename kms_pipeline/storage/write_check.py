"""Checks that the archive takes a file and gives it back."""

import tempfile
from contextlib import suppress
from pathlib import Path

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.storage import backends

_NAME = ".kms-check"
_CONTENT = b"Written by 'kms validate --warehouse'. This file can be deleted.\n"


def check_archive(project: Project) -> str:
    """Returns the archive's location."""
    location = backends.resolve(project.settings.archive, project.root)
    is_remote = backends.is_url(location)
    folder = Path(tempfile.gettempdir() if is_remote else location)
    try:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        with tempfile.NamedTemporaryFile(dir=existing, prefix=_NAME, buffering=0) as draft:
            draft.write(_CONTENT)
            if is_remote:
                return _round_trip(location, Path(draft.name))
    except OSError as error:
        raise KmsError(
            f"Cannot write in {folder}: {error.strerror}. Make room there, or make it writable."
        ) from None
    return location if existing == folder else f"{location}, which the first load creates"


def _round_trip(location: str, draft: Path) -> str:
    with backends.visit(location) as archive:
        archive.put(draft, _NAME)
        listed = archive.stat([_NAME]).get(_NAME)
        if not listed or b"".join(archive.read_unchanged(listed)) != _CONTENT:
            raise KmsError(
                f"{archive.label} does not give back a file that was written to it. Check 'archive'."
            )
        with suppress(KmsError):  # Loads need no right to delete, so the file may have to stay.
            archive.remove(_NAME)
        return archive.label
