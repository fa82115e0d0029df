"""The commands that write batches of their own."""
