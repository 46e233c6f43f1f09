#!python
"""The wheel's command `sprat`: runs the program that the package holds, without the wait of importing the package."""

import importlib.util
import os
import signal
import sys


def folder_of(package: str) -> str | None:
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


if zig := folder_of("ziglang"):
    os.environ.setdefault("SPRAT_ZIG", f"{zig}/zig")
signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
os.environ["LD_ORIGIN_PATH"] = folder = f"{folder_of('sprat')}/bin"  # how it finds its libraries where /proc is absent
os.execv(f"{folder}/sprat", sys.argv)
