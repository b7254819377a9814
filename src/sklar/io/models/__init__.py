"""Models as versioned JSON. A file only selects registered classes, so loading it runs no code of its own."""

from sklar.io.models.files import load, save, to_json

__all__ = ["load", "save", "to_json"]
