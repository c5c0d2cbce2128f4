"""Everything on disk: input tables, graph stores, plans, runs and predictions."""
