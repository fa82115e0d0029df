"""Kernels in `.pto` text: parsed, and their scalar control flow executed."""
