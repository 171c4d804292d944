"""Hyperparameter search: an oracle assigns trials, worker processes train them, and the best becomes a run."""
