"""The reconstruction methods by name. Each is imported on first use."""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from functools import cache

from sklar.core.validation import validate_choice
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.values import frozen

_IMPORT_PATHS = {
    "auto": "auto:reconstruct_auto",
    "bp": "backprojection:reconstruct_bp",
    "fbp": "backprojection:reconstruct_fbp",
    "mbp": "backprojection:reconstruct_mbp",
    "mfbp": "backprojection:reconstruct_mfbp",
    "min-norm": "iterative:reconstruct_min_norm",
    "sirt": "iterative:reconstruct_sirt",
    "mlem": "iterative:reconstruct_mlem",
    "maxent": "iterative:reconstruct_maxent",
    "smooth": "penalized:reconstruct_smooth",
    "tv": "penalized:reconstruct_tv",
    "copula": "copula:reconstruct_copula",
    "mixture": "mixture:reconstruct_mixture",
    "elliptical": "log_smooth:reconstruct_elliptical",
    "log-smooth": "log_smooth:reconstruct_log_smooth",
}

#: The names that `reconstruct` takes as `method`.
METHODS = tuple(_IMPORT_PATHS)
#: The methods that take any linear measurement. The others need parallel views on one detector.
GENERAL_METHODS = tuple(name for name, path in _IMPORT_PATHS.items() if not path.startswith("backprojection"))
_FAULT_FITTING_METHODS = ("auto", "copula", "mixture", "elliptical", "log-smooth")


@frozen
class ConfiguredMethod:
    """A method with its options."""

    name: str
    options: Mapping[str, object]

    @property
    def fits_faults(self) -> bool:
        """Whether the method integrates over instrument faults of a few views."""
        return self.name in _FAULT_FITTING_METHODS

    def __call__(self, data: Measurements) -> ImageEstimate:
        """Run the method."""
        return _import_method(self.name)(data, **self.options)


def configure_method(
    method: str, options: Mapping[str, object], choices: Collection[str] = METHODS
) -> ConfiguredMethod:
    """Bind `options` to the named method, and reject those that it does not take."""
    validate_choice(method, "method", choices)
    for name in options:
        if name not in _list_options(method):
            alternatives = ", ".join(other for other in choices if name in _list_options(other))
            hint = f"Choose a method that does: {alternatives}." if alternatives else "No method does."
            raise ValueError(f"method {method!r} does not take {name}. {hint}")
    return ConfiguredMethod(method, options)


@cache
def _import_method(method: str) -> Callable[..., ImageEstimate]:
    return pkgutil.resolve_name(f"{__package__}.{_IMPORT_PATHS[method]}")


@cache
def _list_options(method: str) -> list[str]:
    return list(inspect.signature(_import_method(method)).parameters)[1:]
