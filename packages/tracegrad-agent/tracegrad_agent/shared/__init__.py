"""What tracegrad-agent and the pipeline must do alike, written once.

`tracegrad_pipeline/shared` is a link to this folder, so each wheel has a copy. Imports in here are therefore relative.
"""
