import gzip
import json
import math
import sys
import tracemalloc
from contextlib import suppress
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sklar
from sklar.io.models import files, to_json

FIXTURE_PATHS = sorted((Path(__file__).parents[1] / "models" / "format1").glob("*.json"))
PARETO_TAIL_FILE = b'{"format": 1, "model": {"kind": "ParetoTail", "state": {"scale": 2.0}}}'


def encode_document(model):
    return json.dumps({"format": 1, "model": model}).encode()


def make_array_node(dtype, shape, values):
    return {"array": dtype, "shape": shape, "values": values}


def make_scipy_node(name, **parameters):
    return {"scipy": name, "parameters": parameters}


COLUMN, ROW = (make_array_node("float64", shape, [1] * 20_000) for shape in ([20_000, 1], [20_000]))
DAMAGED_FILES = {
    "empty": b" \n",
    "not JSON": b"a,b\n1,2\n",
    "not JSON; model files": b"\x80\x04cos\nsystem\n.",
    "truncated": PARETO_TAIL_FILE[:-5],
    "format 2, .* upgrade": b'{"format": 2, "anything": "else"}',
    'lacks "format"': b"[1, 2]",
    "bare NaN": PARETO_TAIL_FILE.replace(b"2.0", b"NaN"),
    "lists and objects": b"{}," * (files.MAX_CONTAINER_COUNT + 1),
    "nested deeper": b"[" * 1_000_000,
    "deeper than the limit of 64": b'{"format": 1, "model": ' + b"[" * 100 + b"]" * 100 + b"}",
    '"model" has no kind': encode_document(3),
    "knows no kind 'Pareto'": PARETO_TAIL_FILE.replace(b"Tail", b""),
    "knows no kind 'save'": encode_document({"kind": "save", "state": {}}),
    "ParetoTail is not valid: scale must be positive": PARETO_TAIL_FILE.replace(b"2.0", b"-2.0"),
    "ParetoTail is not valid: .*'size'": PARETO_TAIL_FILE.replace(b"scale", b"size"),
    "entry .* is damaged": encode_document({"kind": "ParetoTail"}),
    "2 values do not fill": encode_document(make_array_node("float64", [3], [1, 2])),
    "not a valid shape": encode_document(make_array_node("float64", [-1, -1], [1])),
    "array .* exceeds the limit": encode_document(make_array_node("float64", [0, 10**12], [])),
    "array .* 100,000,000 elements": encode_document(
        make_array_node("str", [20_001], ["x" * 20_000, *[""] * 20_000])
    ),
    "'norm' .* exceeds the limit": encode_document(make_scipy_node("norm", loc=COLUMN, scale=ROW)),
    "CubicSection .* exceeds the limit": encode_document(
        {"kind": "CubicSection", "state": {"alpha": COLUMN, "beta": ROW}}
    ),
    "array .* 5,000 elements": encode_document(make_array_node("float64", [10**7, 0], [])),
    "deeper than the limit": encode_document(
        reduce(lambda of, _: make_scipy_node("abs", of=of), range(28), make_scipy_node("Normal"))
    ),
    "not of type 'int64'": encode_document(make_array_node("int64", [1], [1.5])),
    "not of type 'float64'": encode_document(make_array_node("float64", [1], [None])),
    "not of type 'V1000000000'": encode_document(make_array_node("V1000000000", [1], [0])),
    "text among": encode_document(make_array_node("float64", [1], ["1"])),
    "'irwinhall' .* exceeds the limit": encode_document(make_scipy_node("irwinhall", n=10**9)),
    "no such family": encode_document(make_scipy_node("describe", a=[1, 2])),
    "new-style": encode_document(make_scipy_node("power", of=10, exponent=10**12)),
}


@pytest.mark.parametrize("message", DAMAGED_FILES)
def test_damage_is_named_in_one_line(tmp_path, message):
    (tmp_path / "m.json").write_bytes(DAMAGED_FILES[message])
    with pytest.raises(ValueError, match=rf"\ACannot read .*m\.json as a model: .*{message}.*\Z"):
        sklar.load(tmp_path / "m.json")


def test_huge_file_is_rejected_before_reading(tmp_path, monkeypatch):
    with (tmp_path / "m.json").open("wb") as stream:
        stream.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="size exceeds the limit"):
        sklar.load(tmp_path / "m.json")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 200)
    with pytest.raises(ValueError, match="size exceeds the limit"):
        sklar.load(gzip.compress(PARETO_TAIL_FILE + b" " * 200))


@pytest.mark.parametrize("kind", ["this", "this.s", "sklar.cli.main", "cli.main", "tomography.np"])
def test_module_named_in_the_file_is_not_imported(kind):
    before = set(sys.modules)
    with pytest.raises(ValueError, match="knows no kind"):
        sklar.load(encode_document({"kind": kind, "state": {}}))
    assert not {"this", "sklar.cli"} & (set(sys.modules) - before)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_that_an_editor_saved_again_opens(encoding):
    assert sklar.load(PARETO_TAIL_FILE.decode().replace(", ", ",\r\n").encode(encoding)).scale == 2


def assert_loads_or_raises(content):
    try:
        outcome = sklar.load(content)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith("Cannot read")
        assert "\n" not in outcome
    else:
        assert type(sklar.load(to_json(outcome))) is type(outcome)


def iterate_entries(node):
    """Each (container, key) in a document, with only the start of long lists."""
    keys = node if isinstance(node, dict) else range(len(node[:3])) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from iterate_entries(node[key])


KEYWORDS = st.sampled_from(
    ["kind", "state", "float", "inf", "nan", "dict", "class", "object", "norm", "Rounded"]
)
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([0, -1, 10**6, 10**400, {"float": "nan"}, {"float": "inf"}])
    | st.floats(allow_nan=False, allow_infinity=False)
    | KEYWORDS,
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(KEYWORDS, parts, max_size=2),
    max_leaves=4,
)


def list_oversized_variants(entry):
    """List replacements that are short in the file but declare large sizes."""
    if type(entry) is int:
        return [4999, 10**6, 10**10]
    if isinstance(entry, dict) and "array" in entry:
        shapes = [[3000, 1], [1, 3000], [10**8, 0], [10**4, 10**4]]
        return [entry | {"shape": s, "values": entry["values"][:1] * (math.prod(s) % 10**8)} for s in shapes]
    return []


@pytest.mark.slow
@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: path.stem)
def test_small_file_has_bounded_memory_use(path):
    sklar.load(path)  # so that imports are not counted
    saved = json.loads(path.read_bytes())
    container_by_key = {
        key: container
        for container, key in iterate_entries(saved["model"])
        if list_oversized_variants(container[key])
    }
    for key, container in container_by_key.items():
        original = container[key]
        for container[key] in list_oversized_variants(original):
            content = json.dumps(saved).encode()
            tracemalloc.start()
            try:
                with suppress(ValueError):
                    sklar.load(content)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            assert peak < 2e7, (key, str(container[key])[:80])
        container[key] = original


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: path.stem)
@settings(max_examples=12)
@given(data=st.data())
def test_any_change_of_an_entry_opens_or_is_rejected(path, data):
    saved = json.loads(path.read_bytes())
    entries = list(iterate_entries(saved["model"]))
    container, key = entries[data.draw(st.integers(0, len(entries) - 1))]
    if data.draw(st.integers(0, 9)):
        other, other_key = entries[data.draw(st.integers(0, len(entries) - 1))]
        container[key] = data.draw(JSON_VALUES | st.just(json.loads(json.dumps(other[other_key]))))
    else:
        del container[key]
    assert_loads_or_raises(json.dumps(saved).encode())


@settings(max_examples=200)
@given(
    st.sampled_from(FIXTURE_PATHS), st.floats(0, 1), st.integers(0, 5) | st.just(10**9), st.binary(max_size=3)
)
def test_any_change_of_bytes_opens_or_is_rejected(path, position, deleted_count, inserted):
    content = path.read_bytes()
    start = int(position * len(content))
    assert_loads_or_raises(content[:start] + inserted + content[start + deleted_count :])
