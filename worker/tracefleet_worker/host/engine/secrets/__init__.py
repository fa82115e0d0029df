"""The host's secrets: reading those that a plan uses, and keeping them out of its run."""
