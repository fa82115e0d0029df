"""Compares the sides of a batch, or two batches. docs/statistics.md gives the method."""
