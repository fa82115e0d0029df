"""Pipeline sync of PTO kernels: `record` makes a trace, `check` judges it, `insert` adds sync."""
