class Error(ValueError, RuntimeError):
    """A failure that the user can mend. Its message is one line that names the cause.

    It is a RuntimeError too, since that is what torch's operators turn it into.
    """


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
