"""Starts, watches and ends a run's processes."""
