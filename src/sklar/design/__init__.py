"""Optimal experimental design for copula models, with a certificate of each design's efficiency."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
