"""Logs in to an SFTP server, after checking that it is the right one."""

import logging
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from paramiko.ssh_exception import IncompatiblePeer

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.storage.address import Address
from kms_pipeline.storage.base import CONNECT_SECONDS

OPTIONS = ("host_key", "known_hosts", "key_file")
_RSA = ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"]
_MOST_KEY_TYPES = 5  # Ed25519, RSA, and ECDSA on three curves.

# paramiko logs a traceback for each error that it also raises.
_LOG = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class _OtherHostKeyError(KmsError):
    def __init__(self, label: str, key: paramiko.PKey, expected: str) -> None:
        super().__init__(
            f"The host key of {label} has changed: it shows {key.get_name()} {key.fingerprint}, not {expected}. "
            "No password was sent. If the server's owner confirms the key, put it in 'host_key' or known_hosts."
        )
        self.algorithms = _RSA if key.get_name() == "ssh-rsa" else [key.get_name()]


def log_in(address: Address, label: str) -> paramiko.SSHClient:
    """Raises KmsError for a refusal, and paramiko's errors for an outage.

    A server has a host key of each of several types and shows one for each connection. A fingerprint does not
    say its type, so the types are tried in turn.
    """
    mismatches: list[_OtherHostKeyError] = []
    while True:
        with ExitStack() as on_error:
            client = on_error.enter_context(paramiko.SSHClient())
            try:
                _connect(client, address, label, [name for error in mismatches for name in error.algorithms])
            except _OtherHostKeyError as error:
                mismatches.append(error)
                if "host_key" in address.options and len(mismatches) < _MOST_KEY_TYPES:
                    continue
                raise mismatches[0] from None
            except IncompatiblePeer as error:  # The server has no key of another type.
                raise mismatches[0] if mismatches else _outdated(label, error) from None
            on_error.pop_all()
            return client


def _connect(client: paramiko.SSHClient, address: Address, label: str, tried: list[str]) -> None:
    key_file = address.options.get("key_file")
    expected = address.options.get("host_key")
    client.set_log_channel(_LOG.name)
    client.set_missing_host_key_policy(_Fingerprint(expected, label))
    if not expected:
        _load_known_hosts(client, address.options.get("known_hosts"))
    # Each key that is offered in vain counts as a failed login, and servers lock accounts for those.
    usual_keys = not (key_file or address.password)
    try:
        client.connect(
            address.host.strip("[]"),
            address.port or 22,
            address.user,
            password=None if key_file else address.password,
            pkey=_private_key(key_file, address.password) if key_file else None,
            allow_agent=usual_keys,
            look_for_keys=usual_keys,
            timeout=CONNECT_SECONDS,
            banner_timeout=CONNECT_SECONDS,
            auth_timeout=3 * CONNECT_SECONDS,
            channel_timeout=CONNECT_SECONDS,
            disabled_algorithms={"keys": tried},
        )
    except paramiko.BadHostKeyException as error:
        raise _OtherHostKeyError(label, error.key, error.expected_key.fingerprint) from None
    except paramiko.SSHException as error:
        # paramiko reports a login that the network cut short as a failed one.
        refused = isinstance(error, paramiko.AuthenticationException) or "No authentication" in str(error)
        if not refused or "timeout" in str(error) or "EOF" in str(error):
            raise
        raise KmsError(
            f"{label} refuses the user '{address.user or ''}'. "
            "Check the name and the password in the URL, or name a private key with ?key_file=PATH."
        ) from None


class _Fingerprint(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """No host is trusted on first use: that would hand the password to whoever answers."""

    def __init__(self, expected: str | None, label: str) -> None:
        self._expected = expected
        self._label = label

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if not self._expected:
            raise KmsError(
                f"The host key of {self._label} is not known. It shows {key.get_name()} {key.fingerprint}. "
                f"Confirm that with the server's owner, then add ?host_key={key.fingerprint} to the URL, "
                "or the key to ~/.ssh/known_hosts."
            )
        if key.fingerprint not in (one.rstrip("=") for one in self._expected.split(",")):
            raise _OtherHostKeyError(self._label, key, self._expected)


def _outdated(label: str, error: Exception) -> KmsError:
    return KmsError(
        f"{label} offers only algorithms that are no longer supported: {error}. Ask its owner to update it."
    )


def _load_known_hosts(client: paramiko.SSHClient, given: str | None) -> None:
    """Line by line: paramiko's own reader fails on markers such as @cert-authority."""
    lines: list[str] = []
    for name in [given] if given else ["/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts"]:
        try:
            lines += Path(name).expanduser().read_text(errors="replace").splitlines()
        except OSError as error:
            if given:
                raise KmsError(
                    f"known_hosts: cannot read {given}: {error.strerror}. Check the path."
                ) from None
    revoked = {word for line in lines if line.startswith("@revoked") for word in line.split()[3:4]}
    for line in lines:
        with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            entry = None if line.startswith(("#", "@")) else HostKeyEntry.from_line(line.strip())
            if entry and entry.key.get_base64() not in revoked:
                for host in entry.hostnames:
                    client.get_host_keys().add(host, entry.key.get_name(), entry.key)


def _private_key(path: str, passphrase: str | None) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(Path(path).expanduser(), passphrase.encode() if passphrase else None)
    except (OSError, ValueError, TypeError, paramiko.SSHException, paramiko.UnknownKeyType) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is no private key, or is locked"
        raise KmsError(
            f"key_file: cannot use {path}: {reason}. The URL's password serves as its passphrase."
        ) from None
