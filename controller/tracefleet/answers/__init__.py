"""Answers drawn from many verdicts: numbers in and numbers out, with no I/O."""
