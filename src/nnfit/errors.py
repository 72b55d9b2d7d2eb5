"""The one exception that stands for a user's mistake."""


class UserError(ValueError):
    """Bad input. The message names the cause, and the command line prints it with no traceback."""
