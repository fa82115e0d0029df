"""Readers of clients that put a server or a network under load."""
