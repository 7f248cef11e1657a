"""Writing a model in another program's format: exactly, or not at all."""
