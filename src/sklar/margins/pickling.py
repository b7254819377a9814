"""Pickling of SciPy distributions, some of which do not survive the standard protocol."""

import io
import pickle
from typing import Any


class PicklableDistribution:
    """Unpickles, and deep-copies, as the SciPy distribution that it wraps.

    SciPy restores every `Normal` as the standard normal, also inside a truncation, transformation or mixture. A
    frozen `poisson_binom` loses its argument parser, and transformations hold closures, which `pickle` refuses.
    """

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle
        from scipy import stats

        class DistributionPickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if type(value) is stats.Normal:  # its `__new__` selects another class when given no arguments
                    return object.__new__, (stats.Normal,), vars(value)
                if isinstance(getattr(value, "dist", None), type(stats.poisson_binom)):
                    return _freeze_poisson_binom, (value.args, value.kwds)
                return super().reducer_override(value)

        buffer = io.BytesIO()
        DistributionPickler(buffer).dump(self._distribution)
        return pickle.loads, (buffer.getvalue(),)


def _freeze_poisson_binom(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    from scipy import stats

    return stats.poisson_binom(*arguments, **keywords)
