import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import psycopg2
import pytest
from sqlalchemy import make_url

from kms_pipeline import cluster
from kms_pipeline.spec.errors import KmsError

QUICK = {"fsync": "off", "shared_buffers": "16MB"}
START = (
    "import sys, pathlib; from kms_pipeline import cluster; "
    f"print(cluster.start(pathlib.Path(sys.argv[1]), {QUICK}), flush=True)"
)


def ask(url, statement):
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def server_of(state):
    return psutil.Process(int((state / "postgres/data/postmaster.pid").read_text().split()[0]))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A cluster with one row, to be copied: that is quicker than making one for each test."""
    state = tmp_path_factory.mktemp("cluster")
    ask(cluster.start(state, QUICK), "CREATE TABLE trees AS SELECT 'oak' AS name")
    cluster.stop(state)
    return state


@pytest.fixture
def state(stopped, tmp_path):
    yield shutil.copytree(stopped, tmp_path / "project" / ".kms")
    for folder in {tmp_path / "project" / ".kms", *tmp_path.glob("*/.kms")}:
        cluster.stop(folder)


def test_commands_that_start_at_once_in_a_closed_long_path_with_spaces_share_one_server(tmp_path):
    home = tmp_path / "home"
    home.mkdir(mode=0o700)
    state = home / "my 'projects', 100% ä" / ("long " * 30) / ".kms"
    try:
        commands = [
            subprocess.Popen([sys.executable, "-c", START, state], stdout=subprocess.PIPE, text=True)
            for _ in range(3)
        ]
        # Reading to the end returns only because the server holds none of the commands' pipes.
        (url,) = {command.communicate()[0].strip() for command in commands}
        assert ask(url, "SELECT upper('ä') || current_setting('server_encoding')") == "ÄUTF8"
        assert (state / "postgres/server.log").read_text().count("starting PostgreSQL") == 1
        assert stat.S_IMODE(home.stat().st_mode) == 0o700
    finally:
        assert cluster.stop(state)
    assert not cluster.stop(state)


def test_only_the_owner_can_connect_and_not_by_tcp(state):
    url = cluster.start(state)
    sockets = Path(make_url(url).query["host"])
    assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
    assert ask(url, "SHOW listen_addresses") == ""
    assert server_of(state).uids().effective != 0
    cluster.stop(state)
    assert not sockets.exists()


def test_a_socket_folder_that_others_can_enter_is_not_used(state):
    sockets = Path(make_url(cluster.start(state)).query["host"])
    sockets.chmod(0o777)
    with pytest.raises(KmsError, match="others can use it"):
        cluster.start(state)
    shutil.rmtree(sockets)


def test_the_server_outlives_its_callers_process_group_and_gets_none_of_its_variables(state):
    command = subprocess.Popen(
        [sys.executable, "-c", f"{START}; input()", state],
        env={**os.environ, "CRM_PASSWORD": "swordfish", "PGPORT": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    url = command.stdout.readline().strip()
    os.killpg(command.pid, signal.SIGKILL)
    command.communicate()
    ask(url, "CREATE TABLE seen (line text); COPY seen FROM PROGRAM 'echo \"[$CRM_PASSWORD]\"'")
    assert ask(url, "SELECT line FROM seen") == "[]"


def test_a_running_cluster_is_found_with_no_heavy_import(state):
    url = cluster.start(state)
    heavy = "print({'psutil', 'psycopg2', 'sqlalchemy', 'pydantic', 'rattler'} & set(sys.modules))"
    said = subprocess.check_output([sys.executable, "-c", f"{START}; {heavy}", state], text=True)
    assert said.split() == [url, "set()"]


def test_after_a_crash_a_leftover_backend_is_ended_and_committed_rows_are_there(state):
    url = cluster.start(state)
    ask(url, "INSERT INTO trees VALUES ('elm')")
    with closing(psycopg2.connect(url)) as connection:
        backend = psutil.Process(connection.get_backend_pid())
        backend.suspend()  # Like one in a long statement, it does not notice the crash.
        server = server_of(state)
        server.kill()
        wait_until(lambda: has_ended(server))
        assert ask(cluster.start(state), "SELECT count(*) FROM trees") == 2
        assert has_ended(backend)


def test_it_starts_after_a_crash_that_left_half_of_an_unlogged_tables_files(state):
    url = cluster.start(state)
    path = ask(url, "CREATE UNLOGGED TABLE u (n int); COMMIT; SELECT pg_relation_filepath('u')")
    server = server_of(state)
    for process in (processes := [server, *server.children()]):
        process.kill()
    wait_until(lambda: all(map(has_ended, processes)))
    next(state.rglob(f"{path}_init")).unlink()
    assert ask(cluster.start(state), "SELECT count(*) FROM u") == 0
    assert "File exists" in (state / "postgres/server.log").read_text()


def test_a_start_waits_while_the_server_recovers_from_a_killed_backend(state):
    url = cluster.start(state)
    server = server_of(state)
    with closing(psycopg2.connect(url)) as connection:
        os.kill(connection.get_backend_pid(), signal.SIGKILL)
        wait_until(lambda: "terminating any other" in (state / "postgres/server.log").read_text())
    assert ask(cluster.start(state), "SELECT name FROM trees") == "oak"
    assert server_of(state) == server


def test_a_stale_pid_file_that_names_another_process_harms_nobody(state):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (state / "postgres/data/postmaster.pid").write_text(f"{bystander.pid}\n")
        assert not cluster.stop(state)
        (state / "postgres/data/postmaster.pid").write_text(f"{bystander.pid}\n")
        assert ask(cluster.start(state), "SELECT name FROM trees") == "oak"
        assert bystander.poll() is None


def test_a_socket_that_a_cleaner_removed_comes_back(state):
    url = cluster.start(state)
    shutil.rmtree(make_url(url).query["host"])
    assert cluster.start(state) == url
    assert ask(url, "SELECT name FROM trees") == "oak"


def test_a_project_that_is_moved_while_it_runs_keeps_its_rows(state, tmp_path):
    ask(cluster.start(state), "UPDATE trees SET name = 'elm'")
    before = server_of(state)
    moved = state.parent.rename(tmp_path / "moved") / ".kms"
    assert ask(cluster.start(moved), "SELECT name FROM trees") == "elm"
    assert has_ended(before)


def test_a_copy_of_a_running_project_has_a_server_of_its_own(state, tmp_path):
    url = cluster.start(state)
    copy = shutil.copytree(state, tmp_path / "copy" / ".kms")
    ask(cluster.start(copy), "UPDATE trees SET name = 'elm'")
    assert cluster.stop(copy)
    assert ask(url, "SELECT name FROM trees") == "oak"


def test_a_project_that_is_deleted_and_made_again_does_not_get_the_old_server(state, stopped):
    ask(cluster.start(state), "UPDATE trees SET name = 'elm'")
    before = server_of(state)
    shutil.rmtree(state)
    shutil.copytree(stopped, state)
    assert ask(cluster.start(state), "SELECT name FROM trees") == "oak"
    assert has_ended(before)


def test_a_server_that_cannot_start_is_quoted(state):
    (state / "postgres/data/postgresql.auto.conf").write_text("work_mem = 'plenty'\n")
    with pytest.raises(KmsError, match=r'(?s)does not start.*server\.log.*"work_mem": "plenty"'):
        cluster.start(state)


def test_damaged_data_is_never_replaced(state):
    (state / "postgres/data/PG_VERSION").unlink()
    with pytest.raises(KmsError, match="is damaged"):
        cluster.start(state)
    assert (state / "postgres/data/base").is_dir()


def test_other_roles_need_their_password(database_url):
    role = make_url(database_url).database
    ask(database_url, f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss/%'")
    url = make_url(database_url).set(username=role, password="p@ss/%")
    assert ask(url.render_as_string(hide_password=False), "SELECT current_user") == role
    with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
        ask(url.set(password="wrong").render_as_string(hide_password=False), "SELECT 1")
