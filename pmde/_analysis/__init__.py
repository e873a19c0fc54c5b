"""What a fitted equation means."""
