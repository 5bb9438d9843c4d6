"""The only package that imports the Kitaru SDK. Its models become ours here, once."""
