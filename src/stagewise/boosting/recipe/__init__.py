"""The automatic recipe: try a few styles of model on held-out rows, then refit the good ones on all rows."""
