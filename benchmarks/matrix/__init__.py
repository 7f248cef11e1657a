"""One matrix of our speed over the fastest peer's: calls, inputs, shapes and features."""
