import pytest

from kms_pipeline.spec.errors import UsageError
from kms_pipeline.storage.address import Address, split_name


@pytest.mark.parametrize("password", ["plain", "a/b+c", "p@ss", "22/x", "a:b?c#d", "p@ss/word"])
def test_a_password_needs_no_escapes(password):
    address = Address.parse(f"sftp://me@shop:{password}@host:2222/in%40?host_key=SHA256:a+b/c", ("host_key",))
    assert (address.user, address.password, address.path) == ("me@shop", password, "/in@")
    assert (address.label, address.options) == ("sftp://host:2222/in%40", {"host_key": "SHA256:a+b/c"})


def test_an_unknown_option_is_refused_with_a_suggestion():
    with pytest.raises(UsageError, match=r"s3://key:\*\*\*@bucket.*Did you mean 'endpoint_url'"):
        Address.parse("s3://key:abc@bucket?endpoint=x", ("endpoint_url",))


def test_a_files_url_keeps_its_options_with_its_folder():
    assert split_name("s3://bucket/in/a%20b.csv?region=x/y") == ("s3://bucket/in/?region=x/y", "a b.csv")
