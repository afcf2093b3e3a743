"""The errors that Backtrail raises on purpose. Each message names the cause and what to do next."""


class BacktrailError(Exception):
    """Bad usage or bad input. The command line prints the message alone and exits with `exit_code`."""

    exit_code = 2


class NoVerdictError(BacktrailError):
    """A replay, fork or bisect that was refused, and so proves nothing either way."""

    exit_code = 3


class Halt(BaseException):
    """Stops the recorded program.

    Not an `Exception`: frameworks turn those into text for the model, and SDKs retry them.
    """
