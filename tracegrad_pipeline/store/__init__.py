"""What lives in the project folder: the settings, the .tracegrad store, decisions and receipts."""
