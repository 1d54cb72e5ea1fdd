"""Readers for the data sets of the paper and the demo, and for users' tables and images."""
