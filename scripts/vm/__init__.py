"""The parts of scripts/guest."""


class GuestError(Exception):
    """The guest could not run the command."""


class TimeLimitError(GuestError):
    """The command did not finish in time."""
