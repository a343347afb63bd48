import pytest

from kms_pipeline.spec import secrets
from kms_pipeline.spec.secrets import redact
from kms_pipeline_tests.feed import START


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


def command_of(feed, words):
    feed.topic(f"workflows:\n  send:\n    command: {words}", days=1)
    return feed.graph().topic.workflows["send"].command


def test_a_password_in_a_command_is_neither_printed_nor_logged(feed):
    environment = {"FTP_PASS": "it's-s3cret", "UPLOAD_KEY": "never-named-in-the-spec"}
    script = 'echo "login $0 with $UPLOAD_KEY"; exit 1'
    feed.topic(
        f"retries: 0\nworkflows:\n  send:\n    command: [sh, -c, '{script}', 'etl:${{FTP_PASS}}']", days=1
    )
    shown = feed.kms("run", "t", "--day", START, "--dry-run", env=environment).output
    assert "etl:***" in shown and "s3cret" not in shown
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        feed.run()
        logged = str(
            feed.rows("SELECT r::text FROM etl.run_log r UNION ALL SELECT l::text FROM etl.etl_log l")
        )
    assert "login etl:*** with ***" in logged and "s3cret" not in logged


@pytest.mark.parametrize(
    ("name", "value", "is_hidden"),
    [
        *(
            (name, "hunter22", True)
            for name in ("FTP_PASS", "SSHPASS", "DB_PWD", "SFTP_PW", "ACCESS_KEY_2", "AUTH")
        ),
        ("CARD_PIN", "4711", True),
        *((name, "hunter22", False) for name in ("FTP_HOST", "PWD", "KEY_FILE", "PASSENGERS", "AUTHOR")),
        ("USE_AUTH", "true", False),
    ],
)
def test_the_name_of_a_variable_says_whether_its_value_is_hidden(name, value, is_hidden):
    secrets.conceal_variable(name, value)
    assert redact(f"row 147112: user:{value}") == f"row 147112: user:{'***' if is_hidden else value}"


def test_a_default_stands_in_for_a_variable_that_is_unset_or_empty(feed, monkeypatch):
    monkeypatch.setenv("GIVEN", "x")
    monkeypatch.setenv("EMPTY", "")
    words = [
        "${GIVEN:-a}",
        "${EMPTY:-b}",
        "${UNSET:-o_{date}.csv}",
        "-${UNSET:-}-",
        "$${GIVEN:-c}",
        "${KMS_DAY:-d}",
    ]
    assert command_of(feed, words) == ("x", "b", "o_{date}.csv", "--", "${GIVEN:-c}", "${KMS_DAY:-d}")
