"""A model on one HTML page, and in a few lines for a notebook."""
