"""The paper's requirement (section 4.2), as a check on any model."""

from gradgap._remedies.structure.check import check_structure

__all__ = ["check_structure"]
