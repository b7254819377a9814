"""Imputing the missing cells of a file, in which every other cell keeps its text."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sklar.autofit.screening import screen_numbers, screen_values
from sklar.io.sources import Source, get_source_name, read_bytes
from sklar.io.tables.cell_text import format_like_cells
from sklar.io.tables.reading import MAX_BYTES, read_passthrough_table, read_table
from sklar.io.tables.writing import write_table_blocks
from sklar.joint.distribution import Joint
from sklar.joint.imputation import ImputationMethod
from sklar.joint.table_model import TableModel
from sklar.prediction.imputer import CopulaImputer
from sklar.results import Result, Table
from sklar.schema.arguments import validate_column_names
from sklar.schema.column import Column
from sklar.schema.declarations import Declaration
from sklar.values import frozen

type ImputationModel = CopulaImputer | TableModel | Joint

_UNNAMED_FIRST_COLUMN = "x1"  # as the reader names it


@frozen
class ImputationReport(Result):
    """The number of imputed cells in each column, and notes on what was skipped."""

    counts: Mapping[str, int]
    notes: Sequence[str]

    def tables(self) -> list[Table]:
        """Tabulate the columns in which cells were imputed."""
        rows = [(name, count) for name, count in self.counts.items() if count]
        title = f"Imputed cells: {sum(self.counts.values()):,}"
        return [Table(title, ("column", "cells") if rows else (), rows, self.notes)]


@dataclass(frozen=True)
class IncompleteFile:
    """The data rows of a file, as parsed `values` and as the text `cells`. `notes` grows as columns are selected."""

    values: pd.DataFrame
    cells: pd.DataFrame
    notes: list[str]

    @classmethod
    def from_source(cls, source: Source, exclude: Sequence[str], options: Mapping[str, Any]) -> Self:
        """Read a table with the `options` of `read_table`. The columns `exclude` are not parsed."""
        data, options = read_bytes(source, MAX_BYTES), {**options, "name": get_source_name(source)}
        cells = read_passthrough_table(data, (), **options)
        validate_column_names(exclude, cells.columns, "exclude")
        padded = [name for name, column in cells.items() if _has_padded_codes(column)]
        values = read_table(data, **{**options, "text": [*options.get("text", ()), *exclude, *padded]})
        notes = list(values.attrs["notes"])
        # The reader moves or renames only a first column of row names.
        if cells.columns[0] == _UNNAMED_FIRST_COLUMN and _UNNAMED_FIRST_COLUMN not in values:
            cells = cells.rename(columns={_UNNAMED_FIRST_COLUMN: ""})
        names = cells.columns[cells.shape[1] - values.shape[1] :]
        return cls(values.set_axis(names, axis=1).reset_index(drop=True), cells, notes)

    def select_predictors(self, exclude: Sequence[str], required: Sequence[str]) -> list[str]:
        """List the columns that can be modelled, by the rules of `sklar.fit`."""
        table = self.values.drop(columns=list(exclude), errors="ignore")
        reasons: dict[Any, str | None] = {
            name: screen_values(column, Declaration(), is_required=False) for name, column in table.items()
        }
        numbers = [
            Column(name, column.to_numpy(float, na_value=np.nan))
            for name, column in table.items()
            if column.dtype.kind in "iuf" and not reasons[name]
        ]
        reasons |= screen_numbers(numbers, required)
        self.notes.extend(f"Left {name!r} unchanged: {reason}." for name, reason in reasons.items() if reason)
        return [name for name, reason in reasons.items() if not reason]

    def impute(self, model: ImputationModel, method: ImputationMethod, seed: int | None) -> pd.DataFrame:
        """Return the model's columns, completed."""
        names = list(model.schema_.names if isinstance(model, CopulaImputer) else model.names or ())
        if not names:
            raise ValueError("The model has no column names, so it cannot be matched to a file.")
        validate_column_names(names, self.values.columns, "the model")
        if not isinstance(model, CopulaImputer):
            return model.impute(self.values[names], method, seed)
        self.notes.extend(f"Imputed cells obey {rule}." for rule in model.constraints_)
        if method == "draw":
            return model.sample(self.values[names], 1, seed)[0]
        return model.set_params(method=method).transform(self.values[names])

    def write(self, completed: pd.DataFrame, path: os.PathLike[str] | None) -> ImputationReport:
        """Write the file's cells as CSV, with the values of `completed` in those that were missing."""
        table, counts = self.cells.copy(), {}
        for name, column in completed.items():
            parsed, cells = self.values[name], self.cells[name]
            is_imputed = parsed.isna() & column.notna()
            counts[str(name)] = int(is_imputed.sum())
            if not is_imputed.any():
                continue
            if pd.api.types.is_string_dtype(cells.dtype):
                table[name] = cells.mask(is_imputed, format_like_cells(column[is_imputed], cells, parsed))
            else:  # a typed column of a Parquet file
                table[name] = column
        write_table_blocks([table], path, verbatim_columns=set(table.columns))
        return ImputationReport(counts, self.notes)


def _has_padded_codes(cells: pd.Series) -> bool:
    """Return whether a column holds codes such as 01234, which are labels, as they are in a frame."""
    return pd.api.types.is_string_dtype(cells.dtype) and bool(cells.str.fullmatch(r"0\d+").any())
