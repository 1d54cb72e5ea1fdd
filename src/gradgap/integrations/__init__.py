"""Callbacks that run a ``Monitor`` inside a trainer.

``lightning`` and ``transformers`` are public, and each holds one ``GradgapCallback``. What each
must know about its trainer's data and loss is in the private package of the same name. What both
share is in ``_callbacks``.
"""
