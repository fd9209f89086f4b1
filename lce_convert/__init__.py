"""Convert binarized Keras networks to the smallest .tflite that computes the same.

The public names are those below, and those that `lce_convert.graph`, `.flatbuffer`, `.passes` and
`.testing` list in `__all__`. They are imported on first use, so this import loads no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lce_convert.errors import (
    ConversionError,
    ConversionWarning,
    Error,
    InterpreterError,
    ModelError,
    OutputError,
    PassError,
    UsageError,
    VerificationError,
)

if TYPE_CHECKING:
    from lce_convert.api import convert, convert_keras_model, convert_saved_model, inspect, verify
    from lce_convert.converter import Converter
    from lce_convert.quantizers import ste_sign
    from lce_convert.report.netron_server import preview
    from lce_convert.report.report import Report
    from lce_convert.runtime.interpreter import Interpreter
    from lce_convert.runtime.on_delegate import delegate, environment

__version__ = "0.1.0"
__all__ = [
    "ConversionError",
    "ConversionWarning",
    "Converter",
    "Error",
    "Interpreter",
    "InterpreterError",
    "ModelError",
    "OutputError",
    "PassError",
    "Report",
    "UsageError",
    "VerificationError",
    "convert",
    "convert_keras_model",
    "convert_saved_model",
    "delegate",
    "environment",
    "inspect",
    "preview",
    "ste_sign",
    "verify",
]

_HOMES = {
    "Converter": "converter",
    "Interpreter": "runtime.interpreter",
    "Report": "report.report",
    "delegate": "runtime.on_delegate",
    "environment": "runtime.on_delegate",
    "preview": "report.netron_server",
    "ste_sign": "quantizers",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
