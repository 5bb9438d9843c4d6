"""Pure functions of the records: what may be compared, what to run, and what the gate lets through."""
