"""Reading features and labels from files, and appending predictions to a table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sklar.classify.estimator import CopulaClassifier
from sklar.core.errors import OptionError
from sklar.io.errors import UnknownColumnError
from sklar.io.sources import Source, get_source_name
from sklar.io.tables.reading import read_passthrough_table, read_table
from sklar.io.tables.writing import write_table_blocks
from sklar.schema.column import Column
from sklar.schema.identifiers import detect_identifier, detect_text_identifier
from sklar.schema.inference import count_labels
from sklar.schema.missing import detect_missing_codes
from sklar.schema.specification import Schema

_MAX_UNCHECKED_CLASS_COUNT = 50  # a target with more distinct values needs four rows per value


def read_training_table(
    source: Source, target: str, columns: Sequence[str], exclude: Sequence[str], options: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """Return the features, the labels as text, and notes on what was excluded. `options` go to `read_table`."""
    if target in columns:
        raise OptionError(
            f"The target {target!r} cannot also be a feature: remove it from {{columns}}.", columns=None
        )
    text_columns = [*options.get("text", ()), *exclude, target]
    try:
        frame = read_table(source, **{**options, "text": text_columns}, columns=columns or None)
    except UnknownColumnError as error:
        column = error.options["column"]
        option = "target" if column == target else "exclude" if column in exclude else "text"
        raise OptionError(error.template.replace("{text}", f"{{{option}}}"), **{option: None}) from None
    notes, is_unlabelled = list(frame.attrs["notes"]), frame[target].isna()
    if is_unlabelled.any():
        notes.append(f"Excluded {is_unlabelled.sum():,} rows that have no {target}.")
    frame, feature_names = frame[~is_unlabelled], []
    _validate_class_count(frame[target])
    for name in columns or frame.columns:
        if name == target or name in exclude or name in feature_names:
            continue
        if reason := _find_exclusion_reason(frame[name], is_requested=bool(columns)):
            notes.append(f"Excluded {name}: {reason}.")
        else:
            feature_names.append(name)
            notes += detect_missing_codes(_to_column(frame[name])) if frame[name].dtype.kind in "iuf" else ()
    if not feature_names:
        raise ValueError(f"There are no columns to predict {target!r} from. {' '.join(notes)}")
    return frame[feature_names], frame[target], notes


def read_prediction_table(
    source: Source, schema: Schema, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the features that `schema` describes, and the whole table with its other columns verbatim."""
    names, codes = list(map(str, schema.names)), options.get("missing", {})
    missing = {name: [*codes.get(None, ()), *codes.get(name, ())] for name in names}
    # A label such as 1 or 007 stays text, even if this table has no other kind.
    text = [column.name for column in schema.columns if column.labels and isinstance(column.labels[0], str)]
    frame = read_passthrough_table(source, names, **{**options, "missing": missing, "text": text})
    for column in schema.columns:
        if column.is_number and frame[column.name].dtype.kind not in "biuf" and frame[column.name].count():
            raise ValueError(
                f"Column {column.name!r} of {get_source_name(source)} must be numeric, as it was in training."
            )
    return frame[names], frame


def write_predictions(
    classifier: CopulaClassifier, features: pd.DataFrame, table: pd.DataFrame, path: os.PathLike[str] | None
) -> None:
    """Write `table` followed by each row's predicted class and its probability of each class."""
    probabilities = classifier.predict_proba(features)
    columns = {"predicted": classifier.classes_[probabilities.argmax(axis=1)]}
    columns |= {
        f"P({label})": column for label, column in zip(classifier.classes_, probabilities.T, strict=True)
    }
    predictions = pd.DataFrame(columns, index=table.index)
    while predictions.columns.isin(table.columns).any():
        predictions = predictions.add_prefix("new ")
    write_table_blocks([pd.concat([table, predictions], axis=1)], path, verbatim_columns=set(table.columns))


def _validate_class_count(labels: pd.Series) -> None:
    if (count := labels.nunique()) > max(_MAX_UNCHECKED_CLASS_COUNT, labels.size / 4):
        raise ValueError(
            f"The target {labels.name!r} has {count:,} distinct values in {labels.size:,} rows, "
            "so it holds measurements or identifiers, not classes."
        )


def _to_column(values: pd.Series) -> Column:
    return Column(values.name, values.to_numpy(float, na_value=np.nan))


def _find_exclusion_reason(values: pd.Series, is_requested: bool) -> str | None:
    """Return why a column cannot be a feature, or `None`. Row numbers would leak the class of a sorted table."""
    if values.isna().all():
        return "it is empty"
    if is_requested or values.nunique() < 3:
        return None
    if values.dtype.kind in "iuf":
        return detect_identifier(_to_column(values))
    return detect_text_identifier(values.name, *count_labels(values)) if values.dtype.kind == "O" else None
