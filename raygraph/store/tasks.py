"""What labels can be. The command line reads this for its help, so it imports nothing."""

TASKS = ("multiclass", "binary", "multilabel", "regression")
