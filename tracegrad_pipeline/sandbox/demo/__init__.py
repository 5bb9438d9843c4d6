"""The demo: a made-up shop, its support agent, and a tour of tracegrad on them."""
