"""Conventions of the source that ruff and import-linter cannot express."""

import annotationlib
import ast
import inspect
import re
import runpy
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORY = ROOT / "src" / "sklar"
PUBLIC_OBJECTS = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["list_public_objects"]()
# `sklar.values` documents these for subclasses and for the model file codec; the others are `NamedTuple`'s.
SHARED_HOOKS = {"_state", "_from_state", "_replace", "_asdict", "_fields", "_make"}
SHARED_HOOKS |= {"_module_pass_manager"}  # numba has no public way to select a library's LLVM passes


def is_own_instance(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def list_private_accesses():
    """List accesses to a private attribute that no class or module of the same package defines."""
    defined, accessed = defaultdict(set), []
    for path in SOURCE_DIRECTORY.rglob("*.py"):
        package = path.relative_to(SOURCE_DIRECTORY).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    defined[package].add(name)
                case ast.Attribute(attr=name, ctx=ast.Store()):
                    defined[package].add(name)
                case ast.Attribute(attr=name, value=owner) if not is_own_instance(owner):
                    accessed.append((package, name, f"{path.relative_to(ROOT)}:{node.lineno}"))
    return [
        f"{location}: {name}"
        for package, name, location in accessed
        if re.fullmatch(r"_[a-z]\w*[^_]", name) and name not in defined[package] | SHARED_HOOKS
    ]


def test_no_package_uses_private_attributes_of_another():
    assert list_private_accesses() == []


def read_signature(function):
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING)


def list_parameters(function):
    try:
        parameters = read_signature(function).parameters.values()
    except ValueError:  # an exception class with the built-in constructor
        return []
    return [p for p in parameters if p.name not in ("self", "cls") and not p.name.startswith("_")]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_docstring_describes_arguments_and_result(name):
    public_object = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(public_object)
    assert docstring
    if callable(public_object):
        described = re.findall(r"^ {4}\**(\w+):", docstring, re.MULTILINE)
        assert [p.name for p in list_parameters(public_object) if p.name not in described] == []
    if (
        callable(public_object)
        and inspect.isroutine(public_object)
        and read_signature(public_object).return_annotation != "None"
    ):
        assert re.search(r"^(Returns|Yields):", docstring, re.MULTILINE)


def test_rng_defaults_to_none():
    functions = {name: value for name, value in PUBLIC_OBJECTS.items() if callable(value)}
    defaults = {
        name: p.default for name, f in functions.items() for p in list_parameters(f) if p.name == "rng"
    }
    assert {name: default for name, default in defaults.items() if default is not None} == {}
