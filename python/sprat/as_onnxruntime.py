"""Importing this makes `import onnxruntime` give sprat, in this process and in those that multiprocessing starts.

usage: python -m sprat.as_onnxruntime (SCRIPT | -m MODULE) [ARGUMENT...]
"""

import importlib
import runpy
import sys
import warnings
from pathlib import Path

_FOLDER = str(Path(__file__).parent / "_stand_in")


def _stand_in() -> None:
    if _FOLDER not in sys.path:
        sys.path.insert(0, _FOLDER)
    earlier = sys.modules.get("onnxruntime")
    if earlier and not str(earlier.__file__).startswith(_FOLDER):
        warnings.warn(
            "ONNX Runtime was imported before sprat.as_onnxruntime; modules that have it keep it", stacklevel=3
        )
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    importlib.import_module("onnxruntime")


def _run(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__)
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(1, str(Path(sys.argv[0]).resolve().parent))
        runpy.run_path(sys.argv[0], run_name="__main__")


_stand_in()
if __name__ == "__main__":
    _run(sys.argv[1:])
