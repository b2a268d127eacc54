"""The errors that the package raises."""


class Error(ValueError):
    """A bad request. The message is the command line's, and `path` is the place that it names."""

    __module__ = "spmd"

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class BackendError(Error):
    """A back end is missing, or has failed."""

    __module__ = "spmd"
