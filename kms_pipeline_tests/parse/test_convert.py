"""The option `convert`, with the real gpg and with programs that fail."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from kms_pipeline.parse import limits
from kms_pipeline.spec.errors import KmsError
from kms_pipeline_tests.feed import day, loaded, problem
from kms_pipeline_tests.parse.files import parse, refusal
from kms_pipeline_tests.parse.test_formats import COLUMNS, FILES, ROWS, zipped
from kms_pipeline_tests.test_manual import blocks

SECRET = "Wilhelmina"


def topic(convert, more=""):
    return f"""
    tables:
      a:
        file: "a_{{date}}.csv"
        convert: {convert}
        columns: {{id: integer}}
        {more}
    """


@pytest.fixture
def encrypt(monkeypatch):
    """Encrypts to a key in a keyring of the test's own."""
    with tempfile.TemporaryDirectory(prefix="gpg") as home:  # A socket's path must be short.
        monkeypatch.setenv("GNUPGHOME", home)

        def gpg(*arguments, text=""):
            done = subprocess.run(
                ["gpg", "--batch", *arguments], input=text.encode(), capture_output=True, check=True
            )
            return done.stdout

        try:
            gpg("--passphrase", "", "--quick-generate-key", "kms@example.org", "future-default")
            yield lambda text, *options: gpg(
                *options, "--encrypt", "--recipient", "kms@example.org", text=text
            )
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)


def test_an_encrypted_file_loads_is_corrected_and_is_rebuilt_and_stays_encrypted(
    feed, encrypt, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    feed.topic(blocks("how-to/encrypted-file.md", "yaml")[0], days=2)

    def deliver(number, *rows, options=()):
        content = encrypt("\n".join(["employee_id,name,salary", *rows]), *options)
        return feed.write(f"deliveries/salaries_{day(number)}.csv.gpg", content)

    deliver(1, f"1,{SECRET},100", "2,Bo,200")
    deliver(2, "2,Bo,210", options=["--armor"])
    loaded(feed.run())
    corrected = deliver(1, f"1,{SECRET},150", "2,Bo,200")
    whole = corrected.read_bytes()
    corrected.write_bytes(whole[:-5])
    assert "gpg ended with exit status 2" in " ".join(one.message for one in feed.run_days(1).problems)
    corrected.write_bytes(whole)
    loaded(feed.run_days(1))
    feed.rebuild()
    assert feed.rows("SELECT name, salary FROM t_raw.salaries ORDER BY 2") == [(SECRET, 150), ("Bo", 210)]
    assert feed.state() == feed.clean_load()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any("archive" in path.parts for path in files)
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    for content in (whole, encrypt("id\n1\n", "--armor")):
        assert "with PGP. Give the table convert: [gpg, --batch, --decrypt]" in refusal(content, COLUMNS)


def test_a_converter_that_fails_halfway_loads_nothing(feed):
    feed.write("half.sh", "head -n 2; echo 'out of tape' >&2; exit 3")
    feed.topic(topic("[sh, half.sh]"), days=1)
    feed.deliver("a", 1, "id", "1", "2")
    assert "sh ended with exit status 3: out of tape" in problem(feed.run(), "stage/a", 1)
    assert feed.value("SELECT count(*) FROM t_stage.a") == 0


@pytest.mark.parametrize("name", FILES)
def test_what_a_converter_writes_may_be_any_format(name):
    assert (
        parse(
            FILES[name][::-1], COLUMNS, name=f"{name}.enc", convert=[sys.executable, "-S", "-c", _REVERSE]
        ).rows
        == ROWS
    )


_REVERSE = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()[::-1])"


def test_a_converter_that_is_missing_or_never_stops_writing(monkeypatch):
    with pytest.raises(KmsError, match="cannot start gpg --decrypt: No such file"):
        parse("x", COLUMNS, convert="gpg --decrypt")
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", limits.MB)
    assert "more than the limit of 1 MB" in refusal("x", COLUMNS, convert="yes")


def test_a_deflate64_zip_names_the_converter():
    content = bytearray(zipped({"f.csv": "id,price\n"}))
    content[8] = content[content.rindex(b"PK\x01\x02") + 10] = 9
    assert "Deflate64. Give the table convert: [funzip]" in refusal(bytes(content), COLUMNS)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


HANGS = """[sh, -c, "cat; echo $$ > pid.new; mv pid.new pid; exec sleep 600"]"""


def test_a_converter_ends_at_the_timeout(feed):
    feed.topic(topic(HANGS, "timeout: 3s"), days=1)
    feed.deliver("a", 1, "id", "1")
    assert "ran past its timeout" in problem(feed.run(), "stage/a", 1)
    assert has_ended(int((feed.root / "pid").read_text()))


def test_a_kill_leaves_neither_the_converter_nor_its_output(tmp_path, feed):
    feed.topic(topic(HANGS), days=1)
    file = feed.deliver("a", 1, "id", "1")
    (temporary := tmp_path / "temporary").mkdir()
    with feed.start("preview", "t/a", file, env={"TMPDIR": str(temporary)}) as process:
        wait_for(Path(feed.root, "pid").exists)
        os.kill(process.pid, signal.SIGKILL)
    wait_for(lambda: has_ended(int((feed.root / "pid").read_text())))
    assert list(temporary.iterdir()) == []
