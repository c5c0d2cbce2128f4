"""The Lightning set-up, tasks, stock models, fitting and prediction."""
