"""The parts of the report. Each turns results.json into blocks of the document."""
