"""A trained model's predictions: for the whole graph, for a few nodes, or from batches."""
