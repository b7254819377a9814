"""Reading the bytes of a path or of standard input, with a size limit."""

import gzip
import io
import os
import sys
from pathlib import Path
from typing import BinaryIO

type Source = str | os.PathLike[str] | bytes

_GZIP_SIGNATURE = b"\x1f\x8b"


def get_source_name(source: Source) -> str:
    """Return the name of a source for messages."""
    if isinstance(source, bytes):
        return "the data"
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"source must be a path or bytes, such as file.read(), not {type(source).__name__}.")
    return "standard input" if os.fspath(source) == "-" else os.fspath(source)


def read_bytes(source: Source, max_bytes: int) -> bytes:
    """Read a path, standard input (`"-"`) or bytes, and decompress gzip data."""
    if isinstance(source, bytes):
        data = source
    elif os.fspath(source) == "-":
        data = _read_stream(sys.stdin.buffer, max_bytes)
    elif Path(source).is_file():
        validate_byte_count(Path(source).stat().st_size, max_bytes)
        data = Path(source).read_bytes()
    else:  # a pipe or a device, whose size is unknown
        with Path(source).open("rb") as stream:
            data = _read_stream(stream, max_bytes)
    validate_byte_count(len(data), max_bytes)
    if data.startswith(_GZIP_SIGNATURE):
        return _read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), max_bytes)
    return data


def validate_byte_count(byte_count: int, max_bytes: int) -> None:
    """Raise `ValueError` if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise ValueError(f"Its size exceeds the limit of {max_bytes / 2**30:g} GiB.")


def _read_stream(stream: BinaryIO | gzip.GzipFile, max_bytes: int) -> bytes:
    buffer = io.BytesIO()
    while block := stream.read(2**22):
        buffer.write(block)
        validate_byte_count(buffer.tell(), max_bytes)
    return buffer.getvalue()
