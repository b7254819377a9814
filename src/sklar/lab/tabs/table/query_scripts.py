"""The scripts that query and score a fitted model. Each continues the script of the fit."""

from collections.abc import Hashable, Iterable, Sequence

from sklar.joint.table_model import TableModel
from sklar.lab.scripts import Script, ScriptResult, format_keyword_arguments
from sklar.lab.tabs.table.clauses import EQUAL, GREATER, LESS_OR_EQUAL, TIMES, Clause
from sklar.schema.field_validation import Label

MAX_SIMULATED_CELL_COUNT = 20_000_000
MAX_HORIZON = 250
_MAX_FAN_COUNT, _MAX_SCORED_ROW_COUNT = 4, 20_000
_DOWNLOAD_CODE = '# sklar.write_table(simulation, "simulation.csv")\n# sklar.save(model, "model.json")'


def build_query_script(
    fit_result: ScriptResult,
    given: Sequence[Clause],
    event: Sequence[Clause],
    row_count: object,
    seed: object,
) -> Script:
    """Compute quantiles, a sample and the probability of `event`, all conditional on `given`."""
    model = fit_result.variables["fit"].model
    _validate_integer(row_count, "Rows to simulate", 1, MAX_SIMULATED_CELL_COUNT // model.dim)
    lines = _start_script(given, "Given that", seed)
    bounds = _group_by_relation(event)
    if arguments := format_keyword_arguments(
        {"lower": bounds[GREATER], "upper": bounds[LESS_OR_EQUAL], "equal": bounds[EQUAL]}
    ):
        lines += [
            f"probability = model.probability({', '.join(arguments)}, given=given)",
            f'print({f"The probability that {_join_clauses(event)} is "!r} + f"{{probability:.4g}}.")',
        ]
    if not (isinstance(model, TableModel) and all(column.is_nominal for column in model.schema.columns)):
        lines += [
            "quantiles = model.quantile([0.05, 0.5, 0.95], given=given).T",
            'print(quantiles.set_axis(["5%", "median", "95%"], axis=1))',
        ]
    lines += [
        f"simulation = model.sample({row_count!r}, rng={seed!r}, given=given)",
        'print(f"The first of {len(simulation):,} simulated rows:")',
        "print(simulation.head())",
    ]
    return fit_result.create_continuation("\n".join([*lines, _DOWNLOAD_CODE]))


def build_forecast_script(
    fit_result: ScriptResult,
    given: Sequence[Clause],
    weights: Sequence[Clause],
    horizon: object,
    path_count: object,
    seed: object,
) -> Script:
    """Simulate a time series model's paths and the risk of a weighted sum, with `given` in the first step."""
    dim = fit_result.variables["fit"].model.dim
    step_count = _validate_integer(horizon, "Steps ahead", 1, MAX_HORIZON)
    _validate_integer(path_count, "Paths to simulate", 1, MAX_SIMULATED_CELL_COUNT // (dim * step_count))
    lines = [*_start_script(given, "Given that in the first step", seed), f"horizon = {horizon!r}"]
    if weights:
        description = f"The loss is {' + '.join(map(str, weights))}, summed over the steps."
        lines += [
            f"print({description!r})",
            f"print(model.risk({_group_by_relation(weights)[TIMES]!r}, 0.99, horizon, given=given))",
        ]
    fan_count = min(dim, _MAX_FAN_COUNT)
    lines.append(f"""\
paths = model.sample_paths({path_count!r}, horizon, rng={seed!r}, given=given, levels=True)
index = pd.MultiIndex.from_product([range(1, len(paths) + 1), range(1, horizon + 1)], names=["path", "step"])
simulation = pd.DataFrame(paths.reshape(len(index), -1), index, fit.levels.columns)
print(f"The levels at step {{horizon}}, in {{len(paths):,}} paths:")
print(simulation.xs(horizon, level="step").quantile([0.05, 0.5, 0.95]).set_axis(["5%", "median", "95%"]).T)
simulation = simulation.reset_index(allow_duplicates=True)

figure = plt.figure(figsize=(10, {2.4 * fan_count:g}), layout="constrained")
for column in range({fan_count}):
    plots.fan(fit, horizon, column=column, given=given, ax=figure.add_subplot({fan_count}, 1, column + 1))
plt.show()""")
    return fit_result.create_continuation("\n".join([*lines, _DOWNLOAD_CODE]))


def build_score_script(fit_result: ScriptResult) -> Script:
    """Score a simulation against the rows to which the model was fitted."""
    row_count = min(len(fit_result.variables["fit"].data), _MAX_SCORED_ROW_COUNT)
    return fit_result.create_continuation(f"""\
synthetic = fit.model.sample({row_count}, rng=0, include_missing=True)
print(sklar.evaluate_sample(fit.data, synthetic))""")


def _start_script(given: Sequence[Clause], introduction: str, seed: object) -> list[str]:
    """Define `model` and `given`, and state the conditions."""
    if not isinstance(seed, int) or seed < 0:
        raise ValueError("The seed must be a non-negative integer.")
    statement = f"{introduction} {_join_clauses(given)}:" if given else "With no conditions:"
    return ["model = fit.model", f"given = {_to_conditions(given) or None!r}", f"print({statement!r})"]


def _validate_integer(value: object, label: str, minimum: int, maximum: int) -> int:
    if not isinstance(value, int) or not minimum <= value <= maximum:
        raise ValueError(f"“{label}” must be an integer from {minimum} to {maximum:,}.")
    return value


def _join_clauses(clauses: Iterable[Clause]) -> str:
    return " and ".join(map(str, clauses))


def _to_conditions(clauses: Iterable[Clause]) -> dict[Hashable, Label | tuple[Label | None, Label | None]]:
    """Convert clauses to the argument `given`: a value or an interval for each column."""
    groups = _group_by_relation(clauses)
    values, lower, upper = groups[EQUAL], groups[GREATER], groups[LESS_OR_EQUAL]
    intervals = {column: (lower.get(column), upper.get(column)) for column in lower | upper}
    if conflicts := [column for column in values if column in intervals]:
        raise ValueError(f"{conflicts[0]} has both a value and a range: remove one of them.")
    return values | intervals


def _group_by_relation(clauses: Iterable[Clause]) -> dict[str, dict[Hashable, Label]]:
    groups: dict[str, dict[Hashable, Label]] = {EQUAL: {}, GREATER: {}, LESS_OR_EQUAL: {}, TIMES: {}}
    for column, relation, value in clauses:
        if column in groups[relation]:
            raise ValueError(f"'{column} {relation}' occurs twice: remove one of them.")
        groups[relation][column] = value
    return groups
