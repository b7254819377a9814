"""The summary of the benchmark page. Every figure in it is read from the page's stored sections."""

import re
from collections.abc import Iterator, Mapping
from statistics import geometric_mean

from sklar.results import Table

SPEED_RATIO = re.compile(r"\d+\.\d+×")
LEADING_NUMBER = re.compile(r"\d+(\.\d+)?")
#: By area, the columns whose range belongs in its headline, each with the text that introduces it.
RANGE_COLUMNS = {
    "first_runs": {"first over second": "first over second run:"},
    "sizes": {"growth": "ten times the input multiplies the time by"},
    "risk": {"coverage": "95% intervals cover"},
    "calibration": {"rejected": "5% tests reject", "covered": "95% intervals cover"},
    "few_views": {"ratio": "error over the peer's:"},
    "field_errors": {
        "error": "family-wise error in %, at a nominal 5%: `one_sample`",
        "curves": "all tests on curves",
        "images": "on images",
        "mesh": "on a mesh",
        "mass": "cluster mass",
    },
}
#: By area, the label of a row of means, and the columns of it that belong in the headline.
MEAN_CELLS = {
    "tables": ("mean", ["detection, sklar", "detection, synthpop", "fit, sklar", "fit, synthpop"]),
    "classifier": ("mean of all tables", ["sklar", "random forest", "boosting"]),
    "prediction": ("mean", ["sklar", "GradientBoosting"]),
}


def render_summary(sections: Mapping[str, str]) -> str:
    """Render a headline for each area, and the list of jobs where a peer is faster.

    Args:
        sections: The Markdown of each area's section, by area name.
    """
    rows, slower_jobs = [], []
    for area, section in sections.items():
        title, tables = _parse_section(section)
        link = f"[{title}](#{_to_anchor(title)})"
        rows.append(f"| {link} | {_build_headline(area, tables)} |")
        slower_jobs += [
            f"- {link}, {table.title}: {'; '.join(jobs)}."
            for table in tables
            if (jobs := list(_list_slower_jobs(table)))
        ]
    summary = "\n".join(["| Area | Headline |", "| --- | --- |", *rows])
    return f"{summary}\n\n## Jobs where a peer is faster\n\n{'\n'.join(slower_jobs) or 'None.'}"


def _parse_section(section: str) -> tuple[str, list[Table]]:
    introduction, *subsections = section.split("\n### ")
    tables = []
    for subsection in subsections:
        header, _, *rows = (line.split(" | ") for line in re.findall(r"(?m)^\| (.*) \|$", subsection))
        tables.append(Table(subsection.splitlines()[0], header, rows))
    return introduction.partition("\n## ")[2].splitlines()[0], tables


def _to_anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def _build_headline(area: str, tables: list[Table]) -> str:
    """Join the statements that the tables support, or else list their titles."""
    statements = [
        *_summarize_speed(tables),
        *_summarize_targets(tables),
        *_summarize_ranges(tables, RANGE_COLUMNS.get(area, {})),
        *(_summarize_means(tables, *MEAN_CELLS[area]) if area in MEAN_CELLS else ()),
    ]
    headline = "; ".join(statements or [table.title for table in tables])
    return headline[:1].upper() + headline[1:]


def _summarize_speed(tables: list[Table]) -> Iterator[str]:
    cells = (cell for table in tables for row in table.rows for cell in row)
    if ratios := [_parse_number(cell) for cell in cells if SPEED_RATIO.fullmatch(cell)]:
        mean, lowest, highest = geometric_mean(ratios), min(ratios), max(ratios)
        yield f"**{mean:.1f}×** over {len(ratios)} jobs ({lowest:.1f}× to {highest:,.1f}×)"


def _summarize_targets(tables: list[Table]) -> Iterator[str]:
    if cells := _collect_cells(tables, "met"):
        yield f"{cells.count('yes')} of {len(cells)} targets met"


def _summarize_ranges(tables: list[Table], labels: Mapping[str, str]) -> Iterator[str]:
    for column, label in labels.items():
        if cells := sorted(filter(LEADING_NUMBER.match, _collect_cells(tables, column)), key=_parse_number):
            yield f"{label} {cells[0]} to {cells[-1]}"


def _summarize_means(tables: list[Table], row_label: str, columns: list[str]) -> Iterator[str]:
    """Quote `columns` from the first row that has them and is labelled `row_label`."""
    for table in tables:
        for row in table.rows:
            cells = dict(zip(table.columns, row, strict=True))
            if row[0] == row_label and cells.keys() >= set(columns):
                yield f"{table.title}, mean: " + "; ".join(f"{name} **{cells[name]}**" for name in columns)
                return


def _collect_cells(tables: list[Table], column: str) -> list[str]:
    """Collect the non-empty cells of every table that has `column`."""
    return [
        cell
        for table in tables
        for row in table.rows
        for name, cell in zip(table.columns, row, strict=True)
        if name == column and cell
    ]


def _parse_number(cell: str) -> float:
    return float(LEADING_NUMBER.match(cell)[0])


def _list_slower_jobs(table: Table) -> Iterator[str]:
    for row in table.rows:
        for column, cell in zip(table.columns, row, strict=True):
            if SPEED_RATIO.fullmatch(cell) and _parse_number(cell) < 1:
                yield f"{row[0]} ({cell})" if column == "ratio" else f"{row[0]} {column} ({cell})"
