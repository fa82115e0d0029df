"""Reads verdicts and bundles from the store alone, with no Redis."""
