"""Translates each kind of `.pto` statement that has no region into a step."""
