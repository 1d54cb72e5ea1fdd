"""Data sets for the demo and the benchmarks."""
