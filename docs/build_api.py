"""Write docs/api.md from the docstrings of the public names: `python docs/build_api.py`."""

import annotationlib
import inspect
import re
from functools import cached_property
from pathlib import Path
from types import FunctionType

import sklar

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = "# API reference\n\nBuilt from the docstrings by `python docs/build_api.py`."
MEMBER_TYPES = (property, cached_property, classmethod, staticmethod, FunctionType)
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Warns):\n((?: {4}.*\n?)+)", re.MULTILINE)


def list_public_modules(module=sklar):
    """List `module` and, depth first, the modules that it exports."""
    exported = (getattr(module, name) for name in sorted(module.__all__))
    submodules = filter(inspect.ismodule, exported)
    return [module, *(nested for submodule in submodules for nested in list_public_modules(submodule))]


def list_exports(module):
    """Map qualified names to the module's functions and classes, each class followed by its members."""
    exported = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    classes = list(filter(inspect.isclass, exported.values()))
    objects = {}
    for name, value in exported.items():
        if callable(value):
            objects[name] = value
        if inspect.isclass(value):
            objects |= {f"{name}.{member}": getattr(value, member) for member in list_members(value, classes)}
    return objects


def list_members(cls, documented_classes):
    """List the public members, except those of a base class that has its own entry."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("sklar.")]
    covered = {ancestor for base in bases[1:] if base in documented_classes for ancestor in base.__mro__}
    inherited = {name for base in covered for name in vars(base)}
    members = {
        name: raw for base in reversed(bases) if base not in covered for name, raw in vars(base).items()
    }
    return [
        name
        for name, raw in members.items()
        if not name.startswith("_")
        and isinstance(raw, MEMBER_TYPES)
        and getattr(cls, name).__doc__
        and (name not in inherited or name in vars(cls))
    ]


def list_public_objects():
    return {
        f"{module.__name__}.{name}": value
        for module in list_public_modules()
        for name, value in list_exports(module).items()
    }


def format_signature(name, value):
    """Format the call without annotations."""
    try:
        signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    except TypeError, ValueError:  # a property, or an exception class with the built-in constructor
        return name
    parameters = [
        p.replace(annotation=p.empty, default=p.default if is_literal(p.default) else ...)
        for p in signature.parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def is_literal(default):
    if isinstance(default, tuple):
        return all(map(is_literal, default))
    return default is inspect.Parameter.empty or isinstance(default, str | int | float | None)


def format_section(match):
    """Convert a Google-style docstring section to Markdown."""
    title, body = match.groups()
    if title in ("Returns", "Yields"):
        return f"**{title}** {' '.join(body.split())}\n"
    entries = (" ".join(entry.split()) for entry in re.split(r"\n(?= {4}\S)", body))
    items = "".join(re.sub(r"^([^:]+):", r"- `\1`:", entry) + "\n" for entry in entries)
    return f"**{title}**\n\n{items}"


def render_page():
    blocks = [HEADER]
    for module in list_public_modules():
        blocks += [f"## {module.__name__}", inspect.getdoc(module).splitlines()[0]]
        for name, value in list_exports(module).items():
            heading = "####" if "." in name else "###"
            blocks.append(f"{heading} `{format_signature(name, value)}`")
            blocks.append(SECTION.sub(format_section, inspect.getdoc(value)).strip())
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_page(), encoding="utf-8")
