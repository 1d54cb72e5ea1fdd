from file_fixtures import cache_dir, data, refusal, write  # noqa: F401
