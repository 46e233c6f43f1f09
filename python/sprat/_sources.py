"""Where a model comes from: a path, a URL or bytes."""

import os
import sys
from pathlib import Path
from typing import Any

from sprat import _core

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
_BAR_WIDTH = 30


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("https://", "http://", "hf://"))


def fetch(source: str | os.PathLike[str]) -> Path:
    """The path of a file. An `https://` or `hf://owner/repo/file` URL is downloaded, unless it is in the cache."""
    if not is_url(source):
        return Path(source)
    shown = ""

    def show(done: int, total: int) -> None:
        nonlocal shown
        bar = f"\r{source} [{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {100 * done // total}%" if total else ""
        if bar and bar != shown and sys.stderr and sys.stderr.isatty():
            print(shown := bar, end="", file=sys.stderr, flush=True)

    try:
        return Path(_core.fetch(str(source), show))
    finally:
        if shown:
            print(file=sys.stderr)


def locate(source: Any) -> Path | bytes:
    if hasattr(source, "SerializeToString"):  # onnx.ModelProto
        source = source.SerializeToString()
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else fetch(source).absolute()
