"""Callbacks for trainers: ``gradgap.integrations.lightning`` and ``.transformers``."""
