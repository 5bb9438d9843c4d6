"""Making an edit in the prompts that sessions recorded."""
