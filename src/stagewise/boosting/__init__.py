"""The round loop, stopping, and the automatic recipe."""
