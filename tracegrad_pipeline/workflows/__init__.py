"""What each asset does, as plain functions over a backend and the store."""
