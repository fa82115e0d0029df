"""Turns what a run left into sealed evidence."""
