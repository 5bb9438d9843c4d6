"""Is the candidate comparable with its baseline, and is it better? Pure rules and their records."""
