"""The script that the worker starts: `python boot.py REQUESTS_DESCRIPTOR EXITS_DESCRIPTOR`."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]
    # Under a name of its own, so that the user's `import tracegrad_agent` is unaffected.
    package = Path(__file__).with_name("__init__.py")
    spec = importlib.util.spec_from_file_location("_tracegrad_forkserver", package)
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{spec.name}.server").main(*map(int, sys.argv[1:]))
