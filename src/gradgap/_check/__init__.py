"""``gradgap check`` and ``gradgap split``, on a user's own file or folder."""
