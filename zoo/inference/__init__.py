"""Using a trained model: predicting, evaluating, inspecting activations and exporting."""
