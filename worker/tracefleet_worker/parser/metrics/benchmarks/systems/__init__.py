"""Readers of benchmarks of a machine's processors, memory and disks."""
