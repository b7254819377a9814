"""The Monte Carlo EM loop, with which copulas, margins and networks are fitted to incomplete rows."""

from collections.abc import Callable


def run_monte_carlo_em[Model, Data](
    start: Model,
    impute: Callable[[Model], Data],
    refit: Callable[[Model, Data, int], Model],
    max_iteration_count: int,
    should_stop: Callable[[Model, Model], bool] | None = None,
) -> Model:
    """Alternate drawing the unobserved values from the model and fitting the model to the completed data.

    Args:
        start: The initial model.
        impute: The E-step, which completes the data under a model.
        refit: The M-step, from the current model, the completed data and the iteration's index.
        max_iteration_count: The largest number of iterations.
        should_stop: A test of the previous and the updated model. By default every iteration runs.

    Returns:
        The last model.
    """
    model = start
    for iteration in range(max_iteration_count):
        previous, model = model, refit(model, impute(model), iteration)
        if should_stop and should_stop(previous, model):
            break
    return model
