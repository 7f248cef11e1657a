"""Fitting and predicting on an NVIDIA card. Only `driver` needs the `cuda` extra, and only once a card is opened."""
