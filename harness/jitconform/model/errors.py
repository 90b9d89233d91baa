"""Exceptions that end in a plain message, never in a traceback."""


class CaseError(ValueError):
    """A case is malformed. The message names the cause."""


class SetupError(RuntimeError):
    """A framework or a device cannot be used at all."""


class MissingOp(NotImplementedError):
    """The catalogue has no call for an op in this framework."""


class NotApplicable(Exception):
    """A check has nothing to look at, such as the gradient of a function that returns integers."""


class NoDerivative(NotApplicable):
    """The function has a gradient, but the framework or the oracle cannot work it out."""


class WrongDevices(NotApplicable):
    """A cell needs more devices, or another one. It is then skipped, whatever it would have checked."""


class CouldNotRun(NotApplicable):
    """A check applies, but something that it needs is missing. There is then no verdict."""


class InputError(ValueError):
    """A command's input cannot be used. The user sees the message and nothing else."""
