"""Imported last by the process that tests fork. Each fork would otherwise copy all its memory to collect garbage."""

import gc

gc.freeze()
gc.set_threshold(50_000)
