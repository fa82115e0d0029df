"""Checks a host on a real kernel, in a virtual machine: `make vm-check`."""
