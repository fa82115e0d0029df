"""The parser pool: takes bundles from the store and writes verdicts to it."""
