"""The standard models that ``gradgap check`` trains on a user's data."""
