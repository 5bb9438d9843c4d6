"""What lives in the project folder: settings, the .tracegrad store, the gate and apply."""
