"""`tracegrad init`: from a recorded agent to a project that is ready to verify."""
