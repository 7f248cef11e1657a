"""What a fitted model has learned, and why it says what it says."""
