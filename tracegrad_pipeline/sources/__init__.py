"""Where a prompt lives: a text file, code, a data file, a git ref or the optimiser."""
