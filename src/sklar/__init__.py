"""Dependence modelling: copulas, classification, optimal design, tomography and random field geometry."""

from pathlib import Path

import lazy_loader

_stubs = [lazy_loader.attach_stub(__name__, str(stub)) for stub in Path(__file__).parent.glob("_names/*.pyi")]
__all__ = sorted(name for *_, names in _stubs for name in names)


def __getattr__(name: str) -> object:
    for load, _, names in _stubs:
        if name in names:
            return load(name)
    raise AttributeError(f"module 'sklar' has no attribute {name!r}")
