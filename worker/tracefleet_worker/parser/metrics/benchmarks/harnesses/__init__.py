"""Readers of harnesses that time the user's own code or commands."""
