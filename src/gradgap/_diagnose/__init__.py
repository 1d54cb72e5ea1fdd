"""``diagnose``: which held-out rows fail, why, and what helps, found by training twins.

Start reading at ``diagnose.py``. docs/diagnose-methods.md explains the methods.
"""

from gradgap._diagnose.diagnose import diagnose

__all__ = ["diagnose"]
