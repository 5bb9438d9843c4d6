"""The `proposal` asset: from what was asked to a run, with its sessions and evaluators."""
