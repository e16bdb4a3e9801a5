"""The report: templates turn a study's results into pages, from which every other format is made."""

from analysis.report.folder import FORMATS, write_report
from analysis.report.pages import summary

__all__ = ["FORMATS", "summary", "write_report"]
