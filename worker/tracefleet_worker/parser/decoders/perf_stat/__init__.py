"""What `perf stat` prints."""
