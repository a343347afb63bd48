import asyncio
import os
import threading
import time
from contextlib import closing
from datetime import timedelta

import pytest

from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline_tests.storage.relay import Relay
from kms_pipeline_tests.storage.shop import D1, Shop

PASSWORD = "p@ss/w#rd?"


class Server:
    """asyncssh's SFTP server behind a relay. It serves the folder `root`."""

    def __init__(self, root, *more_host_keys):
        import asyncssh

        self.host_key, self.user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        self.passwords_seen, self.listings, self.most_per_read = [], 0, 2**20
        server = self

        class Login(asyncssh.SSHServer):
            def password_auth_supported(self):
                return True

            def validate_password(self, username, password):
                server.passwords_seen.append(password)
                return (username, password) == ("etl@shop", PASSWORD)

        class Files(asyncssh.SFTPServer):
            def scandir(self, path):
                server.listings += 1
                return super().scandir(path)

            def read(self, file, offset, size):
                return super().read(file, offset, min(size, server.most_per_read))

        async def listen():
            return await asyncssh.listen(
                "127.0.0.1",
                0,
                server_factory=Login,
                server_host_keys=[self.host_key, *more_host_keys],
                authorized_client_keys=asyncssh.import_authorized_keys(
                    self.user_key.export_public_key().decode()
                ),
                sftp_factory=lambda channel: Files(channel, chroot=bytes(root)),
                gss_host=None,
            )

        self._loop = asyncio.new_event_loop()
        self._listener = self._loop.run_until_complete(listen())
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.relay = Relay(self._listener.get_port())

    def close(self):
        async def hang_up():
            self._listener.close()
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=1)

        self.relay.close()
        asyncio.run_coroutine_threadsafe(hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def url(self, folder="deliveries", password=PASSWORD, options=None):
        options = f"host_key={self.host_key.get_fingerprint()}" if options is None else options
        return f"sftp://etl@shop:{password}@127.0.0.1:{self.relay.port}/{folder}?{options}"


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with closing(Server(tmp_path)) as server:
        yield server


@pytest.mark.parametrize("most_per_read", [2**20, 10_000])
def test_a_file_arrives_whole_however_little_the_server_sends_at_once(sftp, tmp_path, most_per_read):
    sftp.most_per_read = most_per_read
    shop, content = Shop(tmp_path, source=sftp.url("~/deliveries")), os.urandom(5_000_001)
    assert (
        shop.listing().waits_for
        == f"no file sftp://127.0.0.1:{sftp.relay.port}/~/deliveries/o_2022-04-01.csv"
    )
    shop.send("o_2022-04-01.csv", content)
    assert [shop.bytes_of(part) for part in shop.store()] == [content]


@pytest.mark.parametrize(("pattern", "listings"), [("o_{date}.csv", 0), ("o_{date}*.csv", 1)])
def test_three_years_of_files_are_found_with_at_most_one_listing(sftp, tmp_path, pattern, listings):
    shop, days = (
        Shop(tmp_path, source=sftp.url(), file=pattern),
        [D1 + timedelta(days=n) for n in range(-1100, 1)],
    )
    for day in days[:-1]:
        shop.send(f"o_{day}.csv")
    assert [len(listing.files) for listing in shop.find(days).values()] == [1] * 1100 + [0]
    assert sftp.listings == listings


def test_the_archive_can_live_on_sftp(sftp, tmp_path):
    shop = Shop(tmp_path, archive=sftp.url("far away"))
    shop.send("o_2022-04-01.csv", b"id\n1\n")
    (part,) = shop.store()
    (tmp_path / "far away" / part.path).write_bytes(b"damaged")
    assert shop.store() == (part,)
    assert shop.bytes_of(part) == b"id\n1\n"
    assert shop.archive.versions("shop", "orders") == [(D1, part)]
    assert shop.archive.store_file("shop", "orders", D1, shop.archive.locate(part)) == part


def test_an_outage_may_pass_also_in_the_middle_of_a_file(sftp, tmp_path, caplog):
    shop = Shop(tmp_path, source=sftp.url())
    shop.send("o_2022-04-01.csv", bytes(1_000_000))
    listing = shop.listing()
    sftp.relay.allowance = 500_000
    with pytest.raises(TransientError, match=r"Cannot read sftp://127.*/o_2022-04-01\.csv"):
        shop.store(listing=listing)
    with pytest.raises(TransientError, match="Check the network"):
        shop.listing()
    sftp.relay.allowance = float("inf")
    assert shop.store()[0].size == 1_000_000
    sftp.relay.close()
    with pytest.raises(TransientError, match="Unable to connect"):
        shop.listing()
    assert not [record for record in caplog.records if record.name.startswith("paramiko")]


def test_a_folder_that_is_not_there_is_an_outage(sftp, tmp_path):
    with pytest.raises(TransientError, match="/mount is not there"):
        Shop(tmp_path, source=sftp.url("mount"), file="*.csv").listing()


def test_a_wrong_password_is_tried_once_and_is_not_shown(sftp, tmp_path):
    with pytest.raises(KmsError, match="refuses the user 'etl@shop'") as refusal:
        Shop(tmp_path, source=sftp.url(password="mistaken")).listing()
    assert (refusal.type, sftp.passwords_seen) == (KmsError, ["mistaken"])
    assert "mistaken" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"), [("", "is not known"), ("host_key=SHA256:a+b", "has changed")]
)
def test_a_host_that_is_not_the_expected_one_gets_no_password(sftp, tmp_path, options, message):
    with pytest.raises(KmsError, match=message) as refusal:
        Shop(tmp_path, source=sftp.url(options=options)).listing()
    assert sftp.host_key.get_fingerprint() in str(refusal.value)
    assert sftp.passwords_seen == []


def test_known_hosts_is_honoured(sftp, tmp_path):
    shop = Shop(tmp_path, source=sftp.url(options=""))
    shop.send("o_2022-04-01.csv")
    known = tmp_path / ".ssh/known_hosts"
    known.parent.mkdir()
    host = f"[127.0.0.1]:{sftp.relay.port}"
    right, other = (key.export_public_key().decode() for key in (sftp.host_key, sftp.user_key))

    known.write_text(f"# ours\n\n@cert-authority *.test {other}{host} {right}")
    assert shop.names() == ["o_2022-04-01.csv"]
    known.write_text(f"{host} {other}")
    with pytest.raises(KmsError, match="has changed"):
        shop.listing()
    known.write_text(f"{host} {right}@revoked * {right}")
    with pytest.raises(KmsError, match="is not known"):
        shop.listing()


def test_a_private_key_logs_in(sftp, tmp_path):
    options = f"host_key={sftp.host_key.get_fingerprint()}&key_file=~/key"
    shop = Shop(tmp_path, source=sftp.url(password="", options=options))
    with pytest.raises(KmsError, match="key_file: cannot use ~/key: No such file"):
        shop.listing()
    sftp.user_key.write_private_key(tmp_path / "key")
    shop.send("o_2022-04-01.csv")
    assert (shop.names(), sftp.passwords_seen) == (["o_2022-04-01.csv"], [])


def test_the_fingerprint_of_any_of_the_servers_host_keys_is_accepted(tmp_path):
    import asyncssh

    rsa, ecdsa = (asyncssh.generate_private_key(kind) for kind in ("ssh-rsa", "ecdsa-sha2-nistp384"))
    with closing(Server(tmp_path, rsa, ecdsa)) as sftp:
        with pytest.raises(KmsError, match="has changed: it shows ssh-ed25519"):
            Shop(tmp_path, source=sftp.url(options=f"host_key={sftp.user_key.get_fingerprint()}")).listing()
        assert sftp.passwords_seen == []
        for key in (rsa, ecdsa):
            shop = Shop(tmp_path, source=sftp.url(options=f"host_key={key.get_fingerprint()}"))
            shop.send("o_2022-04-01.csv")
            assert shop.names() == ["o_2022-04-01.csv"]


def test_an_upload_that_keeps_its_old_time_counts_as_just_arrived(sftp, tmp_path):
    shop, before = Shop(tmp_path, source=sftp.url()), time.time()
    shop.send("o_2022-04-01.csv", modified=1000)
    (file,) = shop.listing().files
    assert file.modified.timestamp() > before - 2
    assert file.mtime.timestamp() == 1000


def test_an_archived_file_can_be_removed(sftp, tmp_path):
    assert Shop(tmp_path, archive=sftp.url("archive")).archives_two_and_removes_one() == [b"kept"]
    assert len(list(tmp_path.glob("archive/shop/orders/*/*"))) == 1
