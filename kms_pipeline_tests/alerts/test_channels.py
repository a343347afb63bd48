"""How a digest reaches its channels, also when they are down."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from kms_pipeline.alerts import channels as digest_channels
from kms_pipeline_tests.alerts.inboxes import Webhook
from kms_pipeline_tests.alerts.test_digests import deliver, mail, night, table, tell
from kms_pipeline_tests.feed import day

__all__ = ["mail"]


@pytest.fixture
def hook():
    webhook = Webhook()
    yield webhook
    webhook.stop()


def with_rejects(feed, *urls, days=1):
    feed.settings(f"notify: {list(urls)}")
    feed.topic("tables:\n" + table("a"), days=days)
    for number in range(1, days + 1):
        deliver(feed, "a", number, 3, "x,1")


def test_a_channel_that_is_down_gets_its_messages_later_and_the_other_none_twice(feed, mail, hook):
    with_rejects(feed, mail.url, hook.url, days=2)
    mail.stop()
    night(feed, 1)
    assert night(feed, 2)[-1] == (
        "t: channel 1 of 'notify' (mailto) cannot be reached, or refused the message. "
        "2 digests are kept for the next try."
    )
    assert feed.statuses("raw/a") == ["success"] * 2
    mail.start()
    assert tell(feed, unattended=True) == []
    tell(feed)
    assert tell(feed) == []
    subjects = [f"t {day(number)}: 1 load with rejects" for number in (1, 2)]
    assert mail.subjects == [post["title"] for post in hook.posts] == subjects


@pytest.mark.parametrize("second", [",gone@example.com", "&cc=gone@example.com", "&bcc=gone@example.com"])
def test_a_dead_address_does_not_make_the_other_get_the_digest_again(feed, mail, second):
    mail.unknown = {"gone@example.com"}
    with_rejects(feed, mail.url + second)
    night(feed)
    [line] = night(feed)
    assert len(mail.messages) == 1
    assert line.startswith("t: address 2 of channel 1 of 'notify' (mailto) cannot be reached, or refused")
    feed.settings(f"notify: {[mail.url]}")
    assert night(feed) == []
    assert [message["To"] for message in mail.messages] == ["oncall@example.com"]
    assert feed.value("SELECT count(*) FROM etl.digests WHERE sent_at IS NULL") == 0


def test_a_corrected_url_gets_what_the_wrong_one_missed_and_neither_is_shown(feed, hook, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    hook.refuses = lambda _: True
    with_rejects(feed, f"nosuch://{hook.TOKEN}", hook.url + "x", hook.TOKEN)
    said = night(feed)
    assert len(said) == 3 and "is no URL that Apprise can use" in said[0]
    stored = [feed.rows(f"TABLE etl.{name}") for name in ("digests", "digest_marks", "digest_topics")]
    assert hook.TOKEN not in f"{said} {stored} {caplog.text}"
    hook.refuses = lambda _: False
    feed.settings(f"notify: {[hook.url]}")
    tell(feed)
    assert [post["type"] for post in hook.posts] == ["warning"]


def test_a_channel_that_hangs_is_given_up_for_now(feed, hook, monkeypatch):
    with_rejects(feed, hook.url + "?rto=600")
    hook.answering.clear()
    with monkeypatch.context() as patch:
        patch.setattr(digest_channels, "PATIENCE_SECONDS", 0.5)
        [sentence] = night(feed)
    assert "did not answer in time" in sentence
    hook.answering.set()
    tell(feed)
    assert hook.posts[-1]["title"] == f"t {day(1)}: 1 load with rejects"


def test_a_message_that_is_never_taken_keeps_no_newer_one_back(feed, hook):
    with_rejects(feed, hook.url, days=2)
    hook.refuses = lambda post: str(day(1)) in post["title"]
    night(feed, 1)
    night(feed, 2)
    assert [post["title"] for post in hook.posts] == [f"t {day(2)}: 1 load with rejects"]


def test_several_callers_at_once_send_one_message(feed, mail):
    with_rejects(feed, mail.url)
    feed.run()
    with ThreadPoolExecutor(4) as pool:
        said = [sentence for sentences in pool.map(tell, [feed] * 4) for sentence in sentences]
    assert len(said) == len(mail.messages) == 1


def test_delivered_markup_stays_text(feed, mail, hook):
    chat = f"mmost://{hook.address}/{hook.TOKEN.replace('-', '')}"
    with_rejects(feed, mail.url, mail.url + "&format=html", hook.url, chat)
    feed.deliver("a", 1, "id,n", "1,1", '2,"<b>@all [a](b)\nBcc: x@example.com"')
    night(feed)
    assert [(m["Subject"], m["Bcc"]) for m in mail.messages] == [
        (f"t {day(1)}: 1 load with rejects", None)
    ] * 2
    [html] = [part.get_content() for m in mail.messages if (part := m.get_body(("html",)))]
    assert "&lt;b&gt;" in html and "<b>" not in html
    [plain] = [post["message"] for post in hook.posts if "message" in post]
    assert "<b>@all [a](b)" in plain and "\nBcc" not in plain
    [chatted] = [post["text"] for post in hook.posts if "text" in post]
    assert "all" in chatted and "@all" not in chatted and "](b)" not in chatted
