"""Random field geometry: Euler curves, corrected thresholds and model identification, in any dimension.

Throughout, EC is the Euler characteristic, and `lkc` lists the Lipschitz-Killing curvatures L0..LN of a
region, measured in the metric of the field's unit-variance Gaussian components. FWHM is the full width at half
maximum of a Gaussian smoothing kernel.

Each subpackage imports only from those after it: `inference`, `models`, `simulation`, `geometry`, `topology`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
