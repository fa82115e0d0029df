"""Names a trace's addresses on the host, in a process that the engine starts after a run."""
