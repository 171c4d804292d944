"""Training: options become a `TrainingPlan`, `fit.py` trains its network, and the result is stored as a run."""
