import io
import json
import os
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from kms_pipeline.cluster import conda
from kms_pipeline.cluster.programs import Account, find_programs
from kms_pipeline.spec.errors import KmsError, TransientError

CALLER = Account(os.geteuid(), os.getegid())


def script(major):
    return f"#!/bin/sh\necho 'postgres (PostgreSQL) {major}.1'\n"


def programs(folder, major):
    folder.mkdir()
    for name in ("postgres", "initdb"):
        (folder / name).write_text(script(major))
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    """A conda channel on disk with a PostgreSQL 77 that can only tell its version."""
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    index = {"name": "postgresql", "version": "77.1", "build": "0", "build_number": 0, "subdir": "noarch"}
    files = {
        "info/index.json": json.dumps(index),
        "info/files": "bin/postgres\nbin/initdb\n",
        "bin/postgres": script(77),
        "bin/initdb": script(77),
    }
    with tarfile.open(folder / "postgresql-77.1-0.tar.bz2", "w:bz2") as package:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            package.addfile(member, io.BytesIO(text.encode()))
    (folder / "repodata.json").write_text(json.dumps({"packages": {"postgresql-77.1-0.tar.bz2": index}}))
    monkeypatch.setenv("KMS_CONDA_CHANNEL", folder.parent.as_uri())
    monkeypatch.setenv("KMS_CACHE_DIR", str(tmp_path / "my cache"))
    monkeypatch.delenv("KMS_POSTGRES_BIN", raising=False)


def test_new_data_gets_the_newest_programs_and_old_data_those_that_made_it(tmp_path, monkeypatch):
    older, newer = programs(tmp_path / "a", 71), programs(tmp_path / "b", 72)
    monkeypatch.setenv("PATH", f"{older}:{newer}")
    assert find_programs(CALLER, None) == newer
    assert find_programs(CALLER, 71) == older


def test_a_version_that_is_not_installed_is_fetched_once(capsys):
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(lambda _: find_programs(CALLER, 77), range(2)))
    assert find_programs(CALLER, 77) == folder
    assert "77.1" in subprocess.check_output([folder / "postgres"], text=True)
    assert capsys.readouterr().err.count("Fetching postgresql 77") == 1


def test_a_fetch_that_fails_says_so_and_leaves_nothing_that_looks_whole():
    with pytest.raises(TransientError, match=r"Cannot fetch postgresql 78.*install it"):
        find_programs(CALLER, 78)
    assert conda.fetched("postgresql") == []


@pytest.mark.parametrize(
    ("version", "data", "message"),
    [(14, None, "Name 15 or newer"), (17, 16, "16 made the private cluster"), ("", None, "holds no")],
)
def test_named_programs_that_do_not_fit_are_refused(tmp_path, monkeypatch, version, data, message):
    monkeypatch.setenv("KMS_POSTGRES_BIN", str(programs(tmp_path / "bin", version)))
    with pytest.raises(KmsError, match=message):
        find_programs(CALLER, data)
