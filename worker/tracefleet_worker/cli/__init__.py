"""The commands of hosts and parsers; the only place where the two meet."""
