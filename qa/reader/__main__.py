"""Decrypts a file that stock `rbd export` wrote, with the header from its rescue copy."""

import argparse
import sys
from pathlib import Path

from . import (
    Damaged,
    Denied,
    Header,
    Identity,
    Reader,
    open_with_identity,
    open_with_passphrase,
    rescue_copy,
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reader", description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("output", type=Path)
    secret = parser.add_mutually_exclusive_group(required=True)
    secret.add_argument("--passphrase-file", type=Path)
    secret.add_argument("--identity", type=Path)
    arguments = parser.parse_args()

    stored = arguments.export.read_bytes()
    header = Header.parse(rescue_copy(stored))
    if arguments.identity:
        opened = open_with_identity(header, Identity.load(arguments.identity))
    else:
        opened = open_with_passphrase(header, arguments.passphrase_file.read_bytes())
    arguments.output.write_bytes(Reader(header, opened.keys, stored).read())


try:
    main()
except (Damaged, Denied) as error:
    sys.exit(f"reader: {error}")
