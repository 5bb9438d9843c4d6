"""Shadow replay over HTTP: the API, the pages and the metrics."""
