"""The kinds of target and of encoder, by their stored names. The command line loads no more."""

TASKS = ("multiclass", "binary", "multilabel", "regression")
LINK = "link"  # a task that needs no label
ENCODINGS = ("number", "category", "tags", "text", "sentence", "date", "plain", "skip")
