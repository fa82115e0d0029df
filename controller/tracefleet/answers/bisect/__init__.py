"""Finds the value at which a metric changed: what to compare next, and what that shows."""
