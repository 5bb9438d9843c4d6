"""A throw-away PostgreSQL, Kitaru server and worker on loopback, and the demo that runs on them."""
