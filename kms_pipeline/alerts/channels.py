"""Hands digests to Apprise. No channel can raise, hang the caller, or get its URL printed."""

import logging
import re
import threading
import time
from collections.abc import Sequence

from kms_pipeline.alerts.digest_text import Digest
from kms_pipeline.alerts.outbox import Unsent
from kms_pipeline.spec.workflows import digest

PATIENCE_SECONDS = 15.0

# Mail and plain webhooks show text as it is. Chats act on some of it even when it is declared as text.
_VERBATIM = re.compile(r"(mailto|json|xml|form)s?://", re.IGNORECASE)
_CHAT_MARKUP = re.compile(r"@(?=[\w&!])|<(?=[@#!])|\](?=\()")


class Channel:
    """One URL of `notify`, for one round of sending."""

    def __init__(self, url: str, position: int) -> None:
        self._url = url
        self.id = digest(url)
        scheme = re.match(r"[a-zA-Z0-9]{2,20}(?=://)", url)
        self.label = f"channel {position} of 'notify'" + (f" ({scheme[0]})" if scheme else "")
        self.taken: list[int] = []
        self.trouble = "did not answer in time"

    def send(self, messages: Sequence[Unsent], deadline: float) -> None:
        for message in messages:
            if time.monotonic() > deadline:
                return
            if not self._listing(message):
                # One message that the service will never take must not keep newer ones back.
                if message is not messages[-1]:
                    self._listing(messages[-1])
                return

    def _listing(self, message: Unsent) -> bool:
        try:
            trouble = self._notify(message.digest)
        except Exception as error:  # Its text may quote the URL.
            trouble = f"raised {type(error).__name__}"
        if trouble:
            self.trouble = trouble
        else:
            self.taken.append(message.id)
        return not trouble

    def _notify(self, message: Digest) -> str | None:
        from apprise import Apprise, NotifyFormat, NotifyType, OverflowMode

        service = Apprise.instantiate(self._url)
        if service is None:
            return "is no URL that Apprise can use"
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.TRUNCATE  # A service may refuse what is too long.
        body = message.body if _VERBATIM.match(self._url) else _CHAT_MARKUP.sub("\\g<0>\u200b", message.body)
        # Not through Apprise.notify, whose worker threads would keep the process from ending.
        taken = service.notify(
            body=body,
            title=message.subject,
            notify_type=NotifyType.FAILURE if message.is_fault else NotifyType.WARNING,
            body_format=NotifyFormat.TEXT,
        )
        return None if taken else "cannot be reached, or refused the message"


def deliver(channels: Sequence[Channel], messages: Sequence[Unsent]) -> None:
    """Each channel gets the messages that it lacks, beside the others. Its `taken` says which arrived."""
    import apprise  # The import is slow, and must not count against a channel.

    logging.getLogger(apprise.__name__).disabled = True  # Its records name hosts, users and tokens.
    deadline = time.monotonic() + PATIENCE_SECONDS
    threads = [
        threading.Thread(
            target=channel.send,
            args=([message for message in messages if channel.id not in message.reached], deadline),
            daemon=True,
        )
        for channel in channels
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
