"""`sklar threshold`: test a stack of curves, images or volumes at every point."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli import field_files
from sklar.cli.field_tests import FieldTestOptions, field_test_options, write_maps
from sklar.cli.options import INPUT_PATH, print_result, validate_output_paths

if TYPE_CHECKING:
    from sklar.fields import Field, Findings
    from sklar.io.arrays import ArrayFile
    from sklar.numerics.types import Array

#: Each option that is valid only together with another.
_REQUIRED_OPTIONS = {
    "paired": "versus",
    "equal_variance": "versus",
    "design": "contrast",
    "contrast": "design",
    "variance_groups": "design",
    "predictors": "vector",
    "fwhm": "field",
}


@dataclasses.dataclass(frozen=True)
class _ThresholdOptions(FieldTestOptions):
    """The parsed options of the command."""

    versus: tuple[Path, ...]
    paired: bool
    equal_variance: bool
    design: Path | None
    contrast: list[list[float]]
    field: str | None
    fwhm: list[float] | None
    variance_groups: Path | None
    predictors: Path | None


@click.command()
@click.argument("images", nargs=-1, required=True, type=INPUT_PATH)
@click.option(
    "--versus", multiple=True, type=INPUT_PATH, help="A second group, to subtract. Repeat it for each file."
)
@click.option("--paired", is_flag=True, help="The two groups contain the same subjects, in the same order.")
@click.option(
    "--equal-variance", is_flag=True, help="Pool the two groups' variances, instead of Welch's test."
)
@click.option(
    "--design", type=INPUT_PATH, help="A design matrix with a row per image. No intercept is added."
)
@click.option(
    "--contrast",
    metavar="W,W,...",
    multiple=True,
    callback=lambda ctx, option, rows: [field_files.parse_numbers(ctx, option, row) for row in rows],
    help="A weight for each column of the design. Repeat it for an F test.",
)
@click.option("--variance-groups", type=INPUT_PATH, help="With --design, a column with each image's group.")
@click.option("--predictors", type=INPUT_PATH, help="With --vector, columns for a canonical correlation.")
@click.option(
    "--field", metavar="KIND", help="IMAGES is a statistic map: z, t:DF, chi2:K, f:K,DF or t2:P,DF."
)
@click.option(
    "--fwhm",
    metavar="W[,W,W]",
    callback=field_files.parse_numbers,
    help="With --field, the smoothness of the noise: in samples, or in the units of a NIfTI file or mesh.",
)
@field_test_options
def threshold(images: tuple[Path, ...], **kwargs: Any) -> None:
    """Test curves, images, volumes or surface maps at every point, with a correction for multiple testing.

    IMAGES is a stack in one NPY, NIfTI, GIFTI or TIFF file, one file per image, or a table with a curve in each
    row (in each column, if the first is named time). By default, their mean is tested against zero: by a t test,
    or with --vector by Hotelling's T².

    \b
    Examples:
      sklar threshold sub-*.nii.gz --mask brain.nii.gz -o active.nii.gz
      sklar threshold after.csv --versus before.csv --paired --two-sided --plot t.png
      sklar threshold lh.*.func.gii --mesh lh.surf.gii --correction tfce -o active.func.gii
      sklar threshold spmT.nii --field t:84 --fwhm 16 --mask mask.nii
    """  # noqa: D301 (click needs the \b character)
    options = _ThresholdOptions(**kwargs)
    _validate_options(options, len(images))
    tables = [options.design, options.variance_groups, options.predictors]
    validate_output_paths(
        [*options.map_paths.values(), options.plot],
        [*images, *options.versus, *tables, options.mask, options.mesh],
    )
    field_files.validate_plot_path(options.plot)
    if options.field:
        source = field_files.read_field(images[0], options.key, options.table)
        if field_files.is_table(images[0]):
            source = dataclasses.replace(source, values=source.values.squeeze())
        findings = _threshold_map(source, _parse_field(options.field), options)
    else:
        source = options.read_stack(images)
        findings = _run_test(source, options)
    write_maps(findings, options.map_paths, source)
    if options.plot:
        field_files.write_plot(options.plot, [findings.plot])
    print_result(findings, options.as_json)


def _validate_options(options: _ThresholdOptions, file_count: int) -> None:
    for name, required_name in _REQUIRED_OPTIONS.items():
        if getattr(options, name) and not getattr(options, required_name):
            raise click.UsageError(f"--{name.replace('_', '-')} needs --{required_name}.")
    if options.paired and options.equal_variance:
        raise click.UsageError("--paired and --equal-variance are mutually exclusive.")
    if sum(map(bool, (options.versus, options.design, options.predictors, options.field))) > 1:
        raise click.UsageError("--versus, --design, --predictors and --field are mutually exclusive.")
    if options.vector and (options.design or options.field):
        raise click.UsageError(
            "--vector takes neither --design nor --field. Use --predictors or sklar anova."
        )
    needs_fwhm = not options.fwhm and not options.correction.startswith("fdr")
    if options.field and (file_count > 1 or options.permutations or needs_fwhm):
        raise click.UsageError("--field takes a single map and its --fwhm, and no --permutations.")
    if len({len(row) for row in options.contrast}) > 1:
        raise click.UsageError("Each --contrast needs the same number of weights.")


def _threshold_map(source: ArrayFile, field: Field, options: _ThresholdOptions) -> Findings:
    from sklar.fields import threshold_map

    return threshold_map(
        source, field, fwhm=options.fwhm, **options.build_arguments(source, source.values.shape)
    )


def _run_test(source: ArrayFile, options: _ThresholdOptions) -> Findings:
    from sklar import fields

    kwargs = options.build_arguments(source, source.values.shape[1:])
    kwargs |= {"permutations": options.permutations, "rng": options.seed}
    if options.predictors:
        return fields.canonical_correlation(source, _read_design(options.predictors), **kwargs)
    if options.design:
        design, rows = _read_design(options.design), options.contrast
        groups = (
            _read_labels(options.variance_groups, len(source.values)) if options.variance_groups else None
        )
        contrast = rows if len(rows) > 1 else rows[0]
        return fields.linear_model(source, design, contrast, variance_groups=groups, **kwargs)
    second = options.read_stack(options.versus) if options.versus else None
    if options.vector:
        return fields.hotelling(
            source, second, paired=options.paired, equal_variance=options.equal_variance, **kwargs
        )
    if second is None:
        return fields.one_sample(source, **kwargs)
    if options.paired:
        return fields.paired(source, second, **kwargs)
    return fields.two_sample(source, second, equal_variance=options.equal_variance, **kwargs)


def _read_labels(path: Path, image_count: int) -> Array:
    """Read a column with a label for each image, with or without a header."""
    from sklar.io.tables import read_table

    table = read_table(path, header=0, text=["x1"])
    if table.shape not in [(image_count, 1), (image_count + 1, 1)]:
        raise ValueError(f"{path} must have one column of {image_count} labels, but has shape {table.shape}.")
    return table.to_numpy()[-image_count:, 0]


def _read_design(path: Path) -> Array:
    file = field_files.read_field(path, None, {})
    if file.row_labels is not None:
        click.echo(
            f"{path}: the column {file.row_labels.name!r} labels the rows, and is not a regressor.", err=True
        )
    return file.values


def _parse_field(text: str) -> Field:
    from sklar.fields import Chi2, F, Gaussian, Hotelling, T

    model_classes: dict[str, type] = {"z": Gaussian, "t": T, "chi2": Chi2, "f": F, "t2": Hotelling}
    name, _, parameter_text = text.lower().partition(":")
    try:
        model_class = model_classes[name]
        parameters = [float(item) for item in parameter_text.split(",") if item]
    except KeyError, ValueError:
        model_class, parameters = None, []
    if model_class is None or len(parameters) != len(dataclasses.fields(model_class)):
        raise ValueError(f"--field must be z, t:DF, chi2:K, f:K,DF or t2:P,DF, such as t:19, not {text!r}.")
    return model_class(*(int(value) if value.is_integer() else value for value in parameters))
