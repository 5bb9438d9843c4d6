"""What each shadow asset does."""
