"""The learner that trains a graph neural network under Lightning."""
