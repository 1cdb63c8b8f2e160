class Error(ValueError, RuntimeError):
    """A failure that the user can mend. Its message is one line that names the cause.

    It is a RuntimeError too, since that is what torch's operators turn it into.
    """


class PeerError(Error):
    """Another rank has stopped or stalled: `peer`, or -1 if the backend does not say."""

    def __init__(self, message: str, peer: int = -1) -> None:
        super().__init__(message)
        self.peer = peer


class ReportedElsewhere(Error):
    """The job has failed, and another rank tells why."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
