"""Measurements, each beside its peer or floor: `make bench`, or `make bench ARGS=overhead`."""
