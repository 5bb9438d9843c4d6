"""What the tests and the benchmarks share. Kitaru and PostgreSQL are always real; only outcomes are scripted."""
