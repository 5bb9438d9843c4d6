"""Running a script, a module or a line of code as the `python` command does."""

import builtins
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from .messages import Target


def set_the_scene(target: Target) -> None:
    """Before anything is preloaded, since libraries look at these as they load."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if target["kind"] == "script":
        path = str(Path(target["source"]).absolute())
        vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    sys.modules["__main__"] = main
    sys.argv = [{"script": target["source"], "module": "-m", "code": "-c"}[target["kind"]], *target["arguments"]]
    sys.orig_argv = target["command_line"]
    if not sys.flags.safe_path:
        sys.path.insert(0, target["import_folder"])


def run(target: Target) -> None:
    main = vars(sys.modules["__main__"])
    if target["kind"] == "module":
        runpy._run_module_as_main(target["source"])  # type: ignore[attr-defined]
    elif target["kind"] == "script":
        exec(compile(Path(main["__file__"]).read_bytes(), main["__file__"], "exec", dont_inherit=True), main)
    else:
        exec(compile(target["source"], "<string>", "exec", dont_inherit=True), main)


def hide_our_frames() -> None:
    """The interpreter still reports the exception, and so chooses the exit code."""
    report = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook = report
        while traceback and Path(traceback.tb_frame.f_code.co_filename).parent == Path(__file__).parent:
            traceback = traceback.tb_next
        report(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = excepthook
