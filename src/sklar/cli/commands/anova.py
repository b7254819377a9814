"""`sklar anova`: ANOVA or MANOVA at every point of a stack of curves, images or surface maps."""

import re
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli import field_files
from sklar.cli.field_tests import FieldTestOptions, field_test_options, write_maps
from sklar.cli.options import INPUT_PATH, print_result, split_names, validate_output_paths

if TYPE_CHECKING:
    import pandas as pd

#: The suffixes of a file name, which may be several, as in `.nii.gz` and `.func.gii`.
_SUFFIX_PATTERN = re.compile(r"(?i)(\.func|\.shape)?\.\w+?(\.gz)?$")


@click.command()
@click.argument("images", nargs=-1, required=True, type=INPUT_PATH)
@click.option("--factors", required=True, type=INPUT_PATH, help="A table of factors with a row per image.")
@click.option(
    "--subject", metavar="COLUMN", help="The column that identifies subjects, for repeated measures."
)
@click.option(
    "--covariates", metavar="A,B", multiple=True, callback=split_names, help="Columns to adjust for."
)
@click.option(
    "--contrast",
    "contrasts",
    metavar="FACTOR:LEVEL=W,...",
    multiple=True,
    help="A t contrast, such as speed:fast=1,slow=-1. Join factors with ';'. Repeatable.",
)
@click.option("--interactions", type=bool, default=True, help="False fits only the main effects.")
@click.option("--equal-variance", is_flag=True, help="Assume equal variances and sphericity.")
@field_test_options
def anova(
    images: tuple[Path, ...],
    *,
    factors: Path,
    subject: str | None,
    covariates: list[str],
    contrasts: tuple[str, ...],
    interactions: bool,
    equal_variance: bool,
    **kwargs: Any,
) -> None:
    """Run a one-way, factorial, repeated-measures or mixed ANOVA at every point; with --vector, a MANOVA.

    IMAGES is read as by `sklar threshold`, in the order of the rows of --factors. Each effect's maps go to
    files of their own: -o f.nii writes f_group.nii, f_time.nii and f_group_time.nii.

    \b
    Examples:
      sklar anova curves.csv --factors trials.csv --subject id --plot effects.png
      sklar anova sub-*.nii.gz --factors groups.csv --contrast group:patient=1,control=-1 -o f.nii.gz
    """  # noqa: D301 (click needs the \b character)
    options = FieldTestOptions(**kwargs)
    inputs = [*images, factors, options.mask, options.mesh]
    validate_output_paths([*options.map_paths.values(), options.plot], inputs)
    field_files.validate_plot_path(options.plot)

    from sklar import fields
    from sklar.io.tables import read_table

    source, table = options.read_stack(images), read_table(factors)
    result = (fields.manova if options.vector else fields.anova)(
        source,
        table,
        subject=subject,
        covariates=covariates,
        contrasts={text: _parse_contrast(text, table) for text in contrasts},
        interactions=interactions,
        equal_variance=equal_variance,
        permutations=options.permutations,
        rng=options.seed,
        **options.build_arguments(source, source.values.shape[1:]),
    )
    paths = {
        name: {attribute: _add_tag(path, tag) for attribute, path in options.map_paths.items()}
        for name, tag in _create_file_tags(result, contrasts).items()
    }
    validate_output_paths([path for effect in paths.values() for path in effect.values()], inputs)
    for name, findings in result.items():
        write_maps(findings, paths[name], source)
    if options.plot:
        field_files.write_figure(options.plot, result.plot)
    print_result(result, options.as_json)


def _parse_contrast(text: str, table: pd.DataFrame) -> dict[Hashable, dict[Hashable, float]]:
    """Parse `FACTOR:LEVEL=W,...;FACTOR:...`. Levels are matched to the table's values by their text."""
    weights: dict[Hashable, dict[Hashable, float]] = {}
    for part in text.split(";"):
        factor, _, items = map(str.strip, part.partition(":"))
        levels = {_normalize_level(str(level)): level for level in table[factor]} if factor in table else {}
        try:
            pairs = [map(str.strip, item.rsplit("=", 1)) for item in items.split(",")]
            weights[factor] = {
                levels.get(_normalize_level(level), level): float(weight) for level, weight in pairs
            }
        except ValueError:
            raise ValueError(f"--contrast must be like speed:fast=1,slow=-1, not {text!r}.") from None
    return weights


def _normalize_level(text: str) -> str:
    """Remove the trailing zeros of a decimal number, so that 1.50 matches 1.5 and 1 matches 1.0."""
    return text.rstrip("0").rstrip(".") if re.fullmatch(r"-?\d+\.\d*", text) else text


def _create_file_tags(names: Collection[str], contrasts: tuple[str, ...]) -> dict[str, str]:
    """Convert the names of effects to parts of file names. Contrasts are numbered."""
    return {
        name: f"contrast{contrasts.index(name) + 1}" if name in contrasts else re.sub(r"\W+", "_", name)
        for name in names
    }


def _add_tag(path: Path, tag: str) -> Path:
    return path.with_name(_SUFFIX_PATTERN.sub(lambda match: f"_{tag}{match[0]}", path.name, count=1))
