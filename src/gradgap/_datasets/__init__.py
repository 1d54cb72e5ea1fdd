"""The forms in which users give their data, read as numbered rows, and samples of those."""
