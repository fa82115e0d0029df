"""Real servers and real worker processes, for tests and benchmarks."""
