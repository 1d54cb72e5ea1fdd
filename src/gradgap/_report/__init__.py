"""All wording and drawing of results, for a terminal, a notebook or a page.

- Layout: ``text`` makes users' text safe, ``terminal`` lays text out with Rich, ``card`` is the
  form that every result takes, and ``progress`` shows work under way.
- Wording: ``numbers`` and ``sentences`` are shared. ``summary`` is the short answer that a result
  leads with, and ``run_summary`` is that of a run or a probe. ``measurement``, ``run``, ``where``,
  ``finding``, ``implicit_bias``, ``mixer`` and ``structure`` each word one kind of result in full.
- The page: ``page`` fills the templates with a summary, ``figures``, ``charts`` and ``grid``.

This file imports none of them, so that printing a result waits for neither Matplotlib nor Jinja.
"""
