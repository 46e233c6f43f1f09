"""Where a model comes from: a path, a URL or bytes."""

import os
from pathlib import Path
from typing import Any

from sprat import _program
from sprat._hooks import make_error

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("https://", "http://", "hf://"))


def fetch(source: str | os.PathLike[str]) -> Path:
    """The path of a file. An `https://` or `hf://owner/repo/file` URL is downloaded, unless it is in the cache."""
    if not is_url(source):
        return Path(source)
    answer = _program.ask("fetch", str(source))
    if "path" not in answer:
        raise make_error(answer["status"], answer["message"].encode())
    return Path(answer["path"])


def forget(source: Source) -> None:
    """Drop a damaged download, so that the next try fetches it again."""
    if is_url(source):
        _program.ask("fetch", str(source), "--forget")


def locate(source: Any) -> Path | bytes:
    if hasattr(source, "SerializeToString"):  # onnx.ModelProto
        source = source.SerializeToString()
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else fetch(source).absolute()
