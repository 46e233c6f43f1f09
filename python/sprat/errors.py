"""An exception for each status of the C API."""


class Error(RuntimeError):
    """Any failure of sprat. The text is the C library's message."""


class InvalidError(Error, ValueError):
    """A bad argument, or a model that breaks its own rules."""


class DamagedError(Error, ValueError):
    """A file that is cut short, corrupt or of another kind."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but not something that sprat can do."""


class UnavailableError(Error):
    """A device, driver or compiler is missing."""


class NoMemoryError(Error, MemoryError):
    """Host or device memory ran out."""


class FileError(OSError, Error):
    """A file could not be read, written or downloaded."""


class DeviceError(Error):
    """A driver or a target's compiler reported a failure."""


class LimitError(Error):
    """Past one of the stated limits."""


class MismatchError(Error):
    """An answer differs from the expected one."""


class UnpinnedError(InvalidError):
    """A shape depends on an input whose shape or value was not given."""
