"""Values → figures and the page. Matplotlib and Jinja load only with ``figures`` and ``page``."""

from gradgap._report.subject import Subject

__all__ = ["Subject"]
