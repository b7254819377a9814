"""Plots of copulas and fits. Each draws in the matplotlib axes `ax=`, or in new ones, and returns them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
