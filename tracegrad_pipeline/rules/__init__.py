"""Pure functions of the records: what may be compared, what to buy, and what the gate lets through."""
