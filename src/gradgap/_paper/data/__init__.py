"""Readers for the data sets of the paper and of our studies."""
