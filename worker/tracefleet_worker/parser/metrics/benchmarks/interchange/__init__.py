"""Readers of formats that any program may write."""
