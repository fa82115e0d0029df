"""Qualifies a run: decodes its files, applies the gates, and writes the verdict and the report."""
