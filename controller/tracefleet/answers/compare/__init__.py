"""Compares the sides of a batch, or two batches. docs/results.md gives the method."""
