"""Is this model, agent or template worth promoting? Pure rules and their records."""
