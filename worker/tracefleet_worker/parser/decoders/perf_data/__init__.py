"""What `perf record` writes."""
