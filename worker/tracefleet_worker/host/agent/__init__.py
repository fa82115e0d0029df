"""Joins a host to a lab: claims jobs for the engine, holds their lease and ships their runs."""
