"""Where a model comes from: a path, a URL or bytes."""

import os
from pathlib import Path
from typing import Any

from sprat import _program
from sprat._hooks import make_error
from sprat.errors import InvalidError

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


class Origin:
    """What a model was opened from, for those who must read it again."""

    def __init__(self, located: Path | bytes) -> None:
        self._located = located
        self._version = self._present_version()

    def _present_version(self) -> tuple[int, int] | None:
        if isinstance(self._located, bytes) or not self._located.exists():
            return None
        status = self._located.stat()
        return status.st_size, status.st_mtime_ns

    def unchanged(self) -> Path | bytes:
        if self._present_version() != self._version:
            raise InvalidError(f"{str(self._located)!r} has changed since the model was opened; open it again")
        return self._located
