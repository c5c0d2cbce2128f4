"""Running a trained model over a whole graph or a neighbourhood, and writing the rows."""
