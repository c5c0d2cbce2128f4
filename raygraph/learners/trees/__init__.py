"""The learner that boosts decision trees on a table of each node's neighbourhood."""
