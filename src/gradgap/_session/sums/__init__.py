"""Sums of gradients, kept whole or as sketches, and their inner products."""
