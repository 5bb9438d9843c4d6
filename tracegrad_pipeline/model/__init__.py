"""Records only: what a session, a change, a trial, a verdict and a finding are."""
