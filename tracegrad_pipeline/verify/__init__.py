"""The steps that the verification assets call, one module each."""
