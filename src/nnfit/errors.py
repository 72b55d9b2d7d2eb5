"""The exceptions that reach a user."""


class UserError(ValueError):
    """Bad input. The message names the cause, and the command line prints it with no traceback."""


class RunFailed(Exception):
    """A run or a sweep did not end well, and has already said so."""
