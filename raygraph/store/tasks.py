"""The kinds of target and of encoder, by their stored names. The command line loads no more."""

TASKS = ("multiclass", "binary", "multilabel", "regression")
LINK = "link"  # a task that needs no label
TARGETS = "targets"  # the type of node that a graph's targets in time have
GRAPHS, EDGES = "graphs", "edges"  # those of labelled graphs, and of an edge table's labelled rows
ENCODINGS = ("number", "category", "tags", "text", "sentence", "date", "plain", "skip")
FORECAST, DECODE = "forecast", "decode"  # what is asked of a signal
