"""What the benchmarks in Python share, beyond the harness of the tests."""
