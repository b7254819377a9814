"""The `auto` method: selection of a method from the data alone."""

from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.backprojection import reconstruct_tuned_fbp
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.projection_data import ProjectionData


def reconstruct_auto(data: Measurements) -> ImageEstimate:
    """Use filtered backprojection if the angles are densely sampled, and otherwise the few-view methods."""
    # A subclass has bins of its own, which filtered backprojection does not take.
    if type(data) is ProjectionData and (data.geometry.is_densely_sampled or not data.peak_value):
        return reconstruct_tuned_fbp(data)
    # Deferred, so that FBP never imports numba or the copulas.
    from sklar.tomography.methods.model_averaging import reconstruct_few_views

    return reconstruct_few_views(data)
