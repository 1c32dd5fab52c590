"""Checks of what is stored, and of what a client is refused."""

from pathlib import Path

import pytest

from reader import Header, Reader, open_with_passphrase

from .ceph import Image, Pool
from .client import ClientError
from .tools import Tools

SECRET = b"attack-at-dawn-0"
FIO_SECRET = f'--verify_pattern="{SECRET.decode()}"'


def secret_data(length: int) -> bytes:
    return (SECRET * (length // len(SECRET) + 1))[:length]


def assert_only_ciphertext(pool: Pool, at_least: int) -> None:
    """No object holds SECRET, although the pool holds `at_least` bytes that are not zero."""
    objects = pool.objects()
    assert [name for name, data in objects.items() if SECRET in data] == []
    assert sum(len(data) - data.count(0) for data in objects.values()) > 0.99 * at_least


def read_independently(image: Image, passphrase_file: Path) -> Reader:
    header = Header.parse(image.header())
    keys = open_with_passphrase(header, passphrase_file.read_bytes()).keys
    return Reader(header, keys, image.read_stored())


def refusal(tools: Tools, image: Image) -> tuple[set[int | None], str]:
    """Asserts that a client can neither read nor change the image. Returns errnos and its log."""
    before = image.objects()
    client = tools.client()
    try:
        disk = client.open(image)
    except ClientError as error:
        errors = {error.errno}
    else:
        errors = set()
        for call, *arguments in (
            (disk.read, 0, 4096),
            (disk.write, secret_data(4096), 0),
            (disk.write, SECRET, 100),
            (disk.discard, 0, 1 << 20),
        ):
            with pytest.raises(ClientError) as refused:
                call(*arguments)
            errors.add(refused.value.errno)
        disk.close()
    assert None not in errors, client.log
    assert image.objects() == before
    return errors, client.log
