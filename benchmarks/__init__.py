"""Every published figure, measured on a real Kitaru server. Both sides of a ratio come from one run."""
