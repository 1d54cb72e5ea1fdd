"""Our own experiments, which test gradgap's tools. Each asks one question, over several seeds.

``study`` defines what a study consists of, and ``catalogue`` lists them all. ``job`` runs one seed,
and ``stored`` reads the saved seeds back. Each subpackage holds the studies of one tool.
"""
