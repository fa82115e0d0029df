"""A run whose load is on another host. Each of the two hosts makes a run of its own."""
