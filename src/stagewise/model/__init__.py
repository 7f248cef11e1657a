"""The fitted model and its predictor."""
