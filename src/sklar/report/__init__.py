"""The report of a fitted table: one self-contained HTML page."""

from sklar.report.page import report_html, write_report

__all__ = ["report_html", "write_report"]
