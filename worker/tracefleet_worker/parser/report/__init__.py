"""The report: one content, written as Markdown and as a self-contained HTML page."""
