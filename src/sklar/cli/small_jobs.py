"""Evaluation without the compiler, for commands whose input is too small to gain from it."""

import click

# Up to these sizes, NumPy adds at most a few seconds to a run, and compiling the formulas would add about ten.
MAX_FITTED_CELLS, MAX_SIMULATED_CELLS = 10_000, 100_000


def interpret_formulas_if(is_small: bool) -> None:
    """If `is_small`, let NumPy evaluate formulas for the rest of the command."""
    from sklar.numerics.jit.interpreter import interpret_formulas

    if is_small:
        click.get_current_context().with_resource(interpret_formulas())
