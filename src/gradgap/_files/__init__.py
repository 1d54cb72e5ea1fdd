"""Finding, reading, caching and writing the files of the commands."""
