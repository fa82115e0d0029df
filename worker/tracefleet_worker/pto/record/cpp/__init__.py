"""Kernels in C++: compiled with g++ against a header that only records, then run."""
