import json
import logging
import sys
import uuid
from contextlib import closing
from datetime import timedelta

import pytest

from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline_tests.storage.relay import Relay
from kms_pipeline_tests.storage.shop import D1, D2, Shop

ALLOW_ALL = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}


class Store:
    """moto's S3 server behind a relay. Files are put straight into its memory, which is quicker."""

    def __init__(self, relay):
        from moto.iam.models import iam_backends
        from moto.s3.models import s3_backends

        iam, self.backend = iam_backends["123456789012"]["global"], s3_backends["123456789012"]["aws"]
        user = f"etl_{uuid.uuid4().hex}"  # moto's users outlive a server, and other modules start one too.
        iam.create_user("us-east-1", user)
        iam.put_user_policy(user, "all", json.dumps(ALLOW_ALL))
        key = iam.create_access_key(user)
        key.secret_access_key = "wJalr/XUtn+FEMI/K7MDENG"
        self.relay, self.key, self.secret = relay, key.access_key_id, key.secret_access_key
        self.endpoint = f"http://127.0.0.1:{relay.port}"
        self.bucket = ""

    def url(self, folder="in", secret=None, bucket=None):
        login = f"{self.key}:{secret or self.secret}"
        return f"s3://{login}@{bucket or self.bucket}/{folder}?endpoint_url={self.endpoint}&region=us-east-1"

    def send(self, name, content=b"id\n1\n", folder="in", **options):
        self.backend.put_object(self.bucket, f"{folder}/{name}", content, **options)


@pytest.fixture(scope="module")
def store():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with closing(Relay(server.get_host_and_port()[1])) as relay:
        yield Store(relay)
    server.stop()


@pytest.fixture
def s3(store):
    store.bucket, store.relay.allowance, store.relay.requests = uuid.uuid4().hex, float("inf"), b""
    store.backend.create_bucket(store.bucket, "us-east-1")
    return store


def test_files_are_found_as_soon_as_they_come_and_are_archived(s3, tmp_path):
    shop = Shop(tmp_path, source=s3.url(), file="o_{date}*.csv", ready="done/{date}")
    s3.send("o_2022-04-01.xlsx")
    hint = "(but there is o_2022-04-01.xlsx)"
    assert shop.listing().waits_for == f"no file s3://{s3.bucket}/in/o_2022-04-01*.csv {hint}"
    s3.send("o_2022-04-01 ä+1.csv", b"a")
    s3.send("o_2022-04-01_2.csv", b"")
    assert "the marker" in shop.listing().waits_for
    s3.send("done/2022-04-01")
    first = shop.listing()
    assert first.waits_for is None
    assert [shop.bytes_of(part) for part in shop.store()] == [b"a", b""]
    assert s3.secret not in repr(first)

    s3.send("o_2022-04-01 ä+1.csv", b"b")
    assert shop.listing().etag != first.etag
    with pytest.raises(TransientError, match="changed while it was read"):
        shop.store(listing=first)


@pytest.mark.parametrize("layout", ["o_%Y%m%d_1.csv", "%Y/%m/%d/o_1.csv", "o_%d%m%Y_1.csv"])
def test_three_years_of_files_are_all_found_and_recent_days_cost_one_request(s3, tmp_path, layout):
    days = [D1 + timedelta(days=n) for n in range(-1100, 1)]
    for day in days:
        s3.send(day.strftime(layout))
    shop = Shop(tmp_path, source=s3.url(), file=f"{{date:{layout.removesuffix('_1.csv')}}}*.csv")
    found = {day: [file.name for file in listing.files] for day, listing in shop.find(days).items()}
    assert found == {day: [day.strftime(layout)] for day in days}

    s3.relay.requests = b""
    assert all(listing.files for listing in shop.find(days[-100:]).values())
    assert s3.relay.requests.count(b"GET /") == (2 if layout.startswith("o_%d") else 1)


def test_the_listing_leaps_over_other_days(s3, tmp_path):
    for number in range(2100):
        s3.send(f"2022-04-02/{number}.csv")
    s3.send("2022-04-01/1.csv")
    s3.send("2022-04-03/1.csv")
    listings = Shop(tmp_path, source=s3.url(), file="{date}/*.csv").find([D1, D2 + timedelta(days=1)])
    assert [len(listing.files) for listing in listings.values()] == [1, 1]
    assert s3.relay.requests.count(b"GET /") == 2


def test_the_archive_can_live_on_s3(s3, tmp_path):
    shop = Shop(tmp_path, archive=s3.url("archive"))
    shop.send("o_2022-04-01.csv", b"id\n1\n")
    (part,) = shop.store()
    assert shop.archive.locate(part) == f"s3://{s3.bucket}/archive/{part.path}"
    assert shop.archive.versions("shop", "orders") == [(D1, part)]
    assert shop.archive.store_file("shop", "orders", D1, shop.archive.locate(part)) == part

    s3.send(part.path, b"id\n7\n", folder="archive")
    with pytest.raises(KmsError, match="is damaged"):
        shop.bytes_of(part)
    shop.store()
    assert shop.bytes_of(part) == b"id\n1\n"

    s3.backend.delete_object(s3.bucket, f"archive/{part.path}")
    assert not shop.archive.has(part)
    with pytest.raises(KmsError, match="is gone"):
        shop.bytes_of(part)


def test_a_file_is_given_by_its_url_with_the_key_in_the_environment(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.secret)
    s3.send("fixed.csv", b"id\n2\n")
    shop = Shop(tmp_path)
    url = f"s3://{s3.bucket}/in/fixed.csv?endpoint_url={s3.endpoint}"
    assert shop.bytes_of(shop.archive.store_file("shop", "orders", D1, url)) == b"id\n2\n"


def test_an_outage_may_pass_also_in_the_middle_of_a_file(s3, tmp_path):
    shop = Shop(tmp_path, source=s3.url())
    s3.send("o_2022-04-01.csv", bytes(1_000_000))
    listing = shop.listing()
    s3.relay.allowance = 500_000
    with pytest.raises(TransientError, match=f"Cannot read s3://{s3.bucket}/in/o_2022-04-01.csv"):
        shop.store(listing=listing)
    with pytest.raises(TransientError, match=f"Cannot list s3://{s3.bucket}/in"):
        shop.listing()
    s3.relay.allowance = float("inf")
    assert shop.store()[0].size == 1_000_000


def test_a_wrong_secret_is_no_outage_and_is_not_shown(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    s3.send("stations.csv")
    assert Shop(tmp_path, source=s3.url(""), file="*").listing().waits_for.startswith("no file")
    with pytest.raises(KmsError, match=r"signature.*Check the key") as refusal:
        Shop(tmp_path, source=s3.url("", secret="not/the/secret"), file="*").listing()
    assert refusal.type is KmsError
    assert "the/secret" not in str(refusal.value)


def test_a_wrong_bucket_is_no_missing_file(s3, tmp_path):
    with pytest.raises(KmsError, match=r"s3://typo/in.*bucket does not exist"):
        Shop(tmp_path, source=s3.url(bucket="typo")).listing()


def test_a_missing_extra_is_named(s3, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "kms_pipeline.storage.s3", raising=False)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(KmsError, match=r"needs the package s3fs.*extra \[s3\]") as refusal:
        Shop(tmp_path, source=s3.url()).listing()
    assert s3.secret not in str(refusal.value)


def test_an_object_in_glacier_is_named_as_such(s3, tmp_path):
    s3.send("o_2022-04-01.csv", storage="GLACIER")
    with pytest.raises(KmsError, match=r"o_2022-04-01\.csv.*Glacier.*restore-object") as refusal:
        Shop(tmp_path, source=s3.url()).store()
    assert "secret" not in str(refusal.value)


def test_a_key_that_may_only_read_is_told_which_right_it_lacks(s3, tmp_path, monkeypatch):
    from moto.iam.models import iam_backends

    iam, reading = iam_backends["123456789012"]["global"], ALLOW_ALL["Statement"][0] | {"Action": "s3:Get*"}
    iam.create_user("us-east-1", "reader")
    iam.put_user_policy("reader", "read", json.dumps(ALLOW_ALL | {"Statement": [reading]}))
    key = iam.create_access_key("reader")
    monkeypatch.setattr(s3, "key", key.access_key_id)
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    with pytest.raises(KmsError, match=r"lacks s3:ListBucket.*403 for a missing key"):
        Shop(tmp_path, source=s3.url("", secret=key.secret_access_key), file="*").listing()


def test_the_time_of_a_multipart_upload_is_not_taken_for_its_arrival(s3, tmp_path):
    s3.send("o_2022-04-01_1.csv", etag="9b2cf535f27731c974343645a3985328-2")
    s3.send("o_2022-04-01_2.csv")
    files = Shop(tmp_path, source=s3.url(), file="o_{date}*.csv").listing().files
    assert [file.modified is None for file in files] == [True, False]


def test_an_archived_file_can_be_removed(s3, tmp_path):
    assert Shop(tmp_path, archive=s3.url("archive")).archives_two_and_removes_one() == [b"kept"]


def test_a_check_of_the_source_reads_a_file(s3, tmp_path):
    s3.send("o_2022-04-01.csv", storage="GLACIER")
    project = Shop(tmp_path, source=s3.url()).project
    with pytest.raises(KmsError, match="Glacier"):
        source_of(project, project.table("shop/orders")).check()
