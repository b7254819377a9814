"""Tomography: projection, reconstruction of scans, and densities from a few views, chords or beam profiles.

A sinogram is `(view, bin)`, angles are radians, and a view measures along r = x cos θ + y sin θ with y up.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
