"""The summary of the benchmark page is derived from its sections."""

from benchmarks.summary import render_summary


def create_section(title, *lines):
    return "\n".join([f"<!-- area -->\n## {title}\n\nMethod.\n\n### Small jobs\n", *lines, ""])


def test_speed_headline_and_slower_jobs():
    rows = ["| job | ratio | note |", "| --- | --- | --- |", "| fit | 0.5× |  |", "| cdf | 8.0× | peer ×2 |"]
    summary = render_summary({"fields": create_section("Fields: speed", *rows)})
    assert "| [Fields: speed](#fields-speed) | **2.0×** over 2 jobs (0.5× to 8.0×) |" in summary
    assert summary.endswith("Small jobs: fit (0.5×).")


def test_error_ratios_are_a_range_and_not_slower_jobs():
    rows = ["| object | ratio |", "| --- | --- |", "| ring | 10.5 |", "| spot | 0.2 |", "| disc | 2 |"]
    summary = render_summary({"few_views": create_section("Few views", *rows)})
    assert "0.2 to 10.5 |" in summary
    assert summary.endswith("None.")


def test_area_without_headline_columns_lists_table_titles():
    section = create_section("Design", "| job | sklar |", "| --- | --- |", "| D | 1 s |")
    assert "| [Design](#design) | Small jobs |" in render_summary({"design": section})


def test_headline_quotes_row_of_means():
    rows = [
        "| table | sklar | GradientBoosting |",
        "| --- | --- | --- |",
        "| a | 1 | 2 |",
        "| mean | 3 | 4 |",
    ]
    summary = render_summary({"prediction": create_section("Regression", *rows)})
    assert "sklar **3**; GradientBoosting **4** |" in summary
