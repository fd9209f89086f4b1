"""The exceptions that users see. Each message names a cause and a cure."""

LARQ_CLASH = (
    "Larq was imported while tf.keras was Keras 3, which it does not support. "
    "Set TF_USE_LEGACY_KERAS=1 in the environment before TensorFlow is imported."
)


class Error(Exception):
    """The base of everything that lce-convert raises on purpose."""


class UsageError(Error, ValueError):
    """An option, a pass list or an input array is wrong."""


class RecipeError(UsageError):
    """A usage error whose cure is some lines of code."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(f"{message}\n{code}")
        self.message, self.code = message, code


class ModelError(Error, ValueError):
    """A model or a file cannot be read."""


class OutputError(Error, OSError):
    """The result cannot be written where it was asked for."""


class ConversionError(Error):
    """The model was read, but no file that runs on the target can be made of it."""


class PassError(ConversionError):
    """A pass raised, did not finish or left a broken graph."""


class InterpreterError(Error, RuntimeError):
    """No installed runtime can run the file."""


class VerificationError(Error):
    """The file does not compute what its source does."""


class ConversionWarning(UserWarning):
    """The file is right, but may not be what was hoped for."""
