"""The one package that runs a user's model."""
