"""Hands digests to Apprise. No channel can raise an error, hang the caller, or get its URL printed."""

import logging
import re
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from kms_pipeline.spec.workflows import digest
from kms_pipeline.state.digests import Digest, Unsent

PATIENCE_SECONDS = 15.0

# Mail and plain webhooks show text as it is. Chats act on some of it even when it is declared as text.
_VERBATIM = re.compile(r"(mailto|json|xml|form)s?://", re.IGNORECASE)
_CHAT_MARKUP = re.compile(r"@(?=[\w&!])|<(?=[@#!])|\](?=\()")


@dataclass(eq=False)
class Recipient:
    """One URL of `notify`, or one address of a mail URL, for one round of sending."""

    url: str = field(repr=False)
    label: str
    address: tuple[Any, str] | None = None
    """A name and a mail address, as Apprise holds them."""
    taken: list[int] = field(default_factory=list)
    problem: str = "did not answer in time"

    @property
    def id(self) -> str:
        """An address keeps its id when another one is removed from the URL."""
        return digest(["mail", self.address[1].lower()] if self.address else self.url)

    def has(self, reached: Collection[str]) -> bool:
        return self.id in reached or digest(self.url) in reached

    def send(self, messages: Sequence[Unsent], deadline: float) -> None:
        for message in messages:
            if time.monotonic() > deadline:
                return
            if not self._try(message):
                # One message that the service will never take must not keep newer ones back.
                if message is not messages[-1]:
                    self._try(messages[-1])
                return

    def _try(self, message: Unsent) -> bool:
        try:
            problem = self._notify(message.digest)
        except Exception as error:  # Its text may quote the URL, so only its type is reported.
            problem = f"raised {type(error).__name__}"
        if problem:
            self.problem = problem
        else:
            self.taken.append(message.id)
        return not problem

    def _notify(self, message: Digest) -> str | None:
        from apprise import NotifyFormat, NotifyType, OverflowMode

        if (service := _service(self.url)) is None:
            return "is no URL that Apprise can use"
        if self.address:
            service.targets, service.cc, service.bcc = [self.address], set(), set()
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.TRUNCATE  # A service may refuse what is too long.
        body = message.body if _VERBATIM.match(self.url) else _CHAT_MARKUP.sub("\\g<0>\u200b", message.body)
        # Not through Apprise.notify, whose worker threads would keep the process from ending.
        taken = service.notify(
            body=body,
            title=message.subject,
            notify_type=NotifyType.FAILURE if message.is_error else NotifyType.WARNING,
            body_format=NotifyFormat.TEXT,
        )
        return None if taken else "cannot be reached, or refused the message"


def recipients_of(url: str, position: int) -> list[Recipient]:
    """Apprise reports a mail as failed if one address refuses it, so each address gets a mail of its own."""
    import apprise  # The import is slow, and must not count against a channel's time.

    logging.getLogger(apprise.__name__).disabled = True  # Its records name hosts, users and tokens.
    scheme = re.match(r"[a-zA-Z0-9]{2,20}(?=://)", url)
    label = f"channel {position} of 'notify'" + (f" ({scheme[0]})" if scheme else "")
    if not url.lower().startswith("mailto") or not (mail := _service(url)) or not mail.targets:
        return [Recipient(url, label)]
    everyone = [*mail.targets, *((False, address) for address in sorted(mail.cc | mail.bcc))]
    addresses = {address[1].lower(): address for address in everyone}.values()
    return [
        Recipient(url, f"address {number} of {label}" if len(addresses) > 1 else label, address)
        for number, address in enumerate(addresses, 1)
    ]


def _service(url: str) -> Any:
    from apprise import Apprise

    return Apprise.instantiate(url)


def deliver(recipients: Sequence[Recipient], messages: Sequence[Unsent]) -> None:
    """Sends each recipient the messages that it lacks, all at the same time. `taken` says which arrived."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    threads = [
        threading.Thread(
            target=recipient.send,
            args=([message for message in messages if not recipient.has(message.reached)], deadline),
            daemon=True,
        )
        for recipient in recipients
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
