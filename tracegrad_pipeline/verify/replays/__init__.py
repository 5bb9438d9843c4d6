"""The `experiment_run`, `replay_results` and `follow_ups` assets: finding, submitting and watching replays."""
