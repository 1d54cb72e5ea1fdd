"""The parts of the study ``predict``: its grid of runs, its statistics, its table and figure."""
