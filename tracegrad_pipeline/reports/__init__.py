"""One report model, and each format from it. All offline."""
