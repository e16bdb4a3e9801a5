"""From evidence to the report: one document, written as HTML, Markdown, PDF, figures and tables."""

from analysis.report.folder import FORMATS, write_report
from analysis.report.verdicts import summary

__all__ = ["FORMATS", "summary", "write_report"]
