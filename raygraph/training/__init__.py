"""Lightning under Ray Train: the data module, the trainer, the stock models and prediction."""
