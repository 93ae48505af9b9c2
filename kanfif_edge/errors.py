"""Errors meant for users. Each message names the cause, then the remedy."""


class KanfifError(Exception):
    """Nothing could be done. The command line prints the message and exits with `exit_status`."""

    exit_status = 2


class InputError(KanfifError, ValueError):
    """A file, array or option that the user supplied cannot be used."""


class BundleError(KanfifError):
    """A bundle is missing, damaged or too new."""


class DeviceError(KanfifError):
    """A device is absent, failed or gave wrong answers."""


class SetupError(KanfifError):
    """Something has to be installed first."""


class CheckError(KanfifError):
    """The work ran, and a check of its result failed."""

    exit_status = 1
