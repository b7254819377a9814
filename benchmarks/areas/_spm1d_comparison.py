"""Agreement with spm1d on the data that it ships. They are read from its installation, and never copied."""

import warnings

import numpy as np

from sklar import fields
from sklar.results import Table

#: For each of spm1d's ANOVA functions, the column that has the role of `subject`, and its effects in spm1d's order.
ANOVA_DESIGNS = {
    "anova1": (None, "A"),
    "anova1rm": ("B", "A"),
    "anova2": (None, "A B A:B"),
    "anova2rm": ("C", "A B A:B"),
    "anova2onerm": ("C", "A B A:B"),
    "anova2nested": ("B", "A"),
    "anova3": (None, "A B C A:B A:C B:C A:B:C"),
    **dict.fromkeys(["anova3rm", "anova3onerm", "anova3tworm"], ("D", "A B C A:B A:C B:C A:B:C")),
}
#: For spm1d's other functions, the module of its data and the same test in sklar.
OTHER_TESTS = {
    "ttest": ("uv1d.t1", lambda y, mu: fields.one_sample(y - mu)),
    "ttest_paired": ("uv1d.tpaired", fields.paired),
    "ttest2": ("uv1d.t2", lambda a, b: fields.two_sample(a, b, equal_variance=True)),
    "regress": ("uv1d.regress", lambda y, x: fields.linear_model(y, np.c_[x, np.ones(len(x))], [1, 0])),
    "hotellings_paired": ("mv1d.hotellings_paired", lambda a, b: fields.hotelling(a, b, paired=True)),
    "hotellings2": ("mv1d.hotellings2", lambda a, b: fields.hotelling(a, b, equal_variance=True)),
    "manova1": ("mv1d.manova1", lambda y, a: fields.manova(y, a, equal_variance=True)["group"]),
    "cca": ("mv1d.cca", fields.canonical_correlation),
}


def load_examples(module_name):
    import spm1d

    package, name = module_name.split(".")
    module = getattr(getattr(spm1d.data, package), name)
    return [example().get_data() for key, example in vars(module).items() if key[0].isupper()]


def run_spm1d(function_name, arguments):
    """Return spm1d's results by effect, or none if it refuses the data, as it does an unbalanced design."""
    import spm1d

    options = {"equal_var": True} if function_name in (*ANOVA_DESIGNS, "ttest2") else {}
    with warnings.catch_warnings(action="ignore"):
        try:
            result = getattr(spm1d.stats, function_name)(*arguments, **options)
        except ValueError as error:
            if "balanced" not in str(error):
                raise
            return []
    return [result] if hasattr(result, "z") else list(result)


def run_sklar(function_name, arguments):
    if function_name in OTHER_TESTS:
        return [OTHER_TESTS[function_name][1](*arguments)]
    (curves, *columns), (subject, effects) = arguments, ANOVA_DESIGNS[function_name]
    result = fields.anova(
        curves, dict(zip("ABCD", columns, strict=False)), subject=subject, equal_variance=True
    )
    return [result[effect] for effect in effects.split()]


def tabulate_statistics():
    rows = []
    for name in [*OTHER_TESTS, *ANOVA_DESIGNS]:
        differences = [
            np.nanmax(np.abs(findings.statistic - expected.z)) / np.nanmax(np.abs(expected.z))
            for arguments in load_examples(OTHER_TESTS[name][0] if name in OTHER_TESTS else f"uv1d.{name}")
            if (results := run_spm1d(name, arguments))
            for findings, expected in zip(run_sklar(name, arguments), results, strict=False)
        ]
        rows.append([f"`{name}`", len(differences), f"{max(differences):.0e}"])
    return Table(
        "Statistics against spm1d's", ["spm1d function", "maps", "largest relative difference"], rows
    )


def tabulate_resels(study_count=40_000, level=3.0):
    """Simulate null studies with the covariance of the example's residuals, and count their upcrossings."""
    ((curves, conditions, subjects),) = load_examples("uv1d.anova1rm")
    (peer,) = run_spm1d("anova1rm", (curves, conditions, subjects))
    findings = run_sklar("anova1rm", (curves, conditions, subjects))[0]
    design = np.c_[np.eye(3)[conditions], np.eye(10)[subjects]]
    residuals = curves - design @ np.linalg.lstsq(design, curves)[0]
    generator, field, maps = np.random.default_rng(0), findings.field, []
    for _ in range(study_count // 1000):
        squares = (generator.standard_normal((field.k + field.df, 1000, len(curves))) @ residuals) ** 2
        maps.append(squares[: field.k].mean(axis=0) / squares[field.k :].mean(axis=0))
    maps = np.concatenate(maps)
    upcrossing_count = np.mean(np.sum((maps[:, :-1] < level) & (maps[:, 1:] >= level), axis=1))
    simulated_resels = fields.lkc_to_resels([1, upcrossing_count / field.ec_density(level, 1)])[1]
    maxima, rows = maps.max(axis=1), []
    for name, resels, threshold in [
        ("simulation", simulated_resels, np.quantile(maxima, 0.95)),
        ("sklar", fields.lkc_to_resels(findings.lkc)[1], findings.threshold),
        ("spm1d", peer.resels[1], peer.inference(0.05).zstar),
    ]:
        rows.append([name, round(resels, 1), threshold, round(100 * np.mean(maxima >= threshold), 1)])
    note = (
        f"{study_count:,} null F maps with the covariance of the example's residuals. The simulation's resels are "
        f"those that give its mean number of upcrossings of F = {level:g}."
    )
    columns = ["source", "resels", "threshold", "family-wise error in %"]
    return Table("Resels of spm1d's repeated-measures example", columns, rows, [note])
