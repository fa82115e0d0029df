"""Reads the perf.data format, for hosts and the parser alike. Every byte is untrusted."""
