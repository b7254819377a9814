"""`save` and `load`."""

import json
import os
from collections.abc import Iterable
from typing import Any, NoReturn

from sklar.io.atomic import atomic_path
from sklar.io.errors import wrap_errors, wrap_read_errors
from sklar.io.models.decoding import Decoder
from sklar.io.models.encoding import Encoder
from sklar.io.models.limits import DEPTH_LIMIT_MESSAGE, MAX_CONTAINER_COUNT, MAX_FILE_BYTES
from sklar.io.models.registry import index_families
from sklar.io.sources import Source, get_source_name, read_bytes, validate_byte_count
from sklar.values import Savable

FORMAT = 1


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a model as JSON that `load` opens, exactly as it was, in this and every later release.

    Args:
        model: A copula, a margin, a model of a table or of time series, or a fitted estimator.
        path: The output file, which is replaced atomically.

    Raises:
        ValueError: If `model` is of another type, holds a user-defined function, or exceeds a file limit.
    """
    content = to_json(model)
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)


def load(path: Source, families: Iterable[type] = ()) -> Any:
    """Read a model that `save` wrote. No code in the file is run, and no module that it names is imported.

    Args:
        path: A path, `"-"` for standard input, or a file's bytes.
        families: The classes of your own that the model holds, such as a copula family.

    Returns:
        The model, equal to the one that was saved.

    Raises:
        ValueError: If the file is damaged, has a newer format, or needs a class that `families` lacks.
    """
    decoder = Decoder(index_families(families))
    with wrap_read_errors(get_source_name(path), "a model"):
        model = decoder.decode(_extract_model_node(_parse_json(read_bytes(path, MAX_FILE_BYTES))))
        if not isinstance(model, Savable):
            raise ValueError('its "model" has no kind')
    return model


def to_json(model: object) -> bytes:
    """Serialise `model` to the bytes that `save` writes."""
    if not isinstance(model, Savable):
        hint = "save its .model" if hasattr(model, "model") else "give a copula, margin, Joint or classifier"
        raise ValueError(f"Cannot save a {type(model).__name__}: {hint}.")
    with wrap_errors(f"Cannot save this {type(model).__name__}"):
        encoder = Encoder()
        node = encoder.encode(model, "model")
        Decoder(index_families(encoder.families)).decode(node)  # never write a file that would not open
        text = _format_json({"format": FORMAT, "model": node}) + "\n"
        content = text.encode(errors="backslashreplace")  # which is also JSON's escape for a lone surrogate
        _check_limits(content)
    return content


def _check_limits(data: bytes) -> None:
    validate_byte_count(len(data), MAX_FILE_BYTES)
    # A parsed container takes 25 times its size in the file.
    if data.count(b"[") + data.count(b"{") > MAX_CONTAINER_COUNT:
        raise ValueError(f"it exceeds the limit of {MAX_CONTAINER_COUNT:,} lists and objects")


def _parse_json(data: bytes) -> Any:
    if not data.strip():
        raise ValueError("it is empty")
    _check_limits(data)
    try:
        return json.loads(data, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError(DEPTH_LIMIT_MESSAGE) from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        if b"{" not in data[:8]:
            raise ValueError("it is not JSON; model files come from sklar.save or --model") from error
        raise ValueError(f"it is truncated or damaged ({error})") from error


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds a bare {name}, which JSON does not allow")


def _extract_model_node(document: object) -> Any:
    match document:
        case {"format": int(version)} if version > FORMAT:
            raise ValueError(
                f"it has format {version}, and this release reads format {FORMAT}; upgrade sklar"
            )
        case {"format": int(version), "model": node} if version == FORMAT:
            return node
    raise ValueError(f'it lacks "format": {FORMAT} or "model"; model files come from sklar.save or --model')


def _format_json(node: object, indent: str = "\n") -> str:
    """Format indented JSON, with each array of numbers on one line."""
    inner_indent = indent + "  "
    if isinstance(node, dict) and "array" not in node and _has_containers(node.values()):
        lines = (f"{json.dumps(key)}: {_format_json(value, inner_indent)}" for key, value in node.items())
        return "{" + inner_indent + f",{inner_indent}".join(lines) + indent + "}"
    if isinstance(node, list) and _has_containers(node):
        return (
            "["
            + inner_indent
            + f",{inner_indent}".join(_format_json(item, inner_indent) for item in node)
            + indent
            + "]"
        )
    return json.dumps(node, ensure_ascii=False, allow_nan=False)


def _has_containers(items: Iterable[object]) -> bool:
    return any(isinstance(item, dict | list) for item in items)
