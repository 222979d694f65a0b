"""Times SparseAttn beside its peers: `python -m benchmarks --help`."""
