"""The files of a new project."""

import json
from pathlib import Path

from kms_pipeline.spec.schema import settings_schema, topic_schema

TOPIC_SCHEMA = "schemas/topic.json"
SETTINGS_SCHEMA = "schemas/kms.json"

_IGNORED = (".kms/", "archive/")
_SETTINGS = """
# With no warehouse here and no KMS_WAREHOUSE_URL, a private PostgreSQL starts by itself.
# warehouse: ${WAREHOUSE_URL}

# Every delivery is kept here: a folder or any fsspec URL.
archive: archive

# How many days back a loaded day can be corrected.
undo_days: 60
"""


def schema_line(path: str) -> str:
    return f"# yaml-language-server: $schema={path}"


def start_project(root: Path) -> list[str]:
    """Adds what is missing, and returns its names. Of what exists, only the schemas are written anew."""
    wanted = ("kms.yaml", "topics/", "deliveries/", "schemas/", ".gitignore")
    made = [name for name in wanted if not (root / name).exists()]
    for folder in ("topics", "deliveries"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    if "kms.yaml" in made:
        (root / "kms.yaml").write_text(schema_line(SETTINGS_SCHEMA) + "\n" + _SETTINGS, "utf-8")
    write_schemas(root)
    with (root / ".gitignore").open("a+b") as file:
        file.seek(0)
        content = file.read()
        if lacking := [name.encode() for name in _IGNORED if name.encode() not in content.splitlines()]:
            file.write(b"\n" * (content[-1:] not in b"\n") + b"\n".join(lacking) + b"\n")
    return made


def write_schemas(root: Path) -> None:
    for name, schema in ((TOPIC_SCHEMA, topic_schema()), (SETTINGS_SCHEMA, settings_schema())):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(json.dumps(schema, indent=2) + "\n", "utf-8")
