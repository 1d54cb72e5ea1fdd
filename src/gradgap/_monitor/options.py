"""Checks of options."""

from gradgap._options import one_of, whole_number

__all__ = ["one_of", "whole_number"]
