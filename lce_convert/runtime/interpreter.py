"""`lce_convert.Interpreter`, which runs any .tflite on a runtime that can."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.common.text import choose_from
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Tensor
from lce_convert.flatbuffer.reader import FileOrContent, content_of
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.trial import refuse_if_unsafe


def _of_each(describe: Callable[[Tensor], Any]) -> tuple[Any, Any]:
    """Two properties: a list for the inputs, and one for the outputs."""
    inputs = property(lambda self: list(map(describe, self._inputs.values())))
    outputs = property(lambda self: list(map(describe, self._outputs.values())))
    return inputs, outputs


def _scale(tensor: Tensor) -> float | list[float] | None:
    scales = list(tensor.quantization.scale) if tensor.quantization else None
    return scales[0] if scales and len(scales) == 1 else scales


class Interpreter:
    """Runs any .tflite on the runtime that can. It takes the place of LCE's `testing.Interpreter`.

    `signature` is the one that `predict` and the properties refer to; by default the first.
    Threads may share one, and then take turns.
    """

    def __init__(
        self,
        flatbuffer_model: FileOrContent,
        num_threads: int = 1,
        use_reference_bconv: bool = False,
        use_indirect_bgemm: bool | None = None,
        use_xnnpack: bool = True,
        *,
        delegates: Sequence[Any] | None = None,
        signature: str | None = None,
    ) -> None:
        if not isinstance(num_threads, int) or not 1 <= num_threads <= 1024:
            raise UsageError(
                f"The number of threads is {num_threads!r}. Give a number from 1 to 1024."
            )
        if use_reference_bconv:
            kernel = "reference"
        elif use_indirect_bgemm is None:
            kernel = None
        else:
            kernel = "indirect" if use_indirect_bgemm else "default"
        switches = Switches(num_threads, use_xnnpack, kernel, delegates or ())
        content = content_of(flatbuffer_model)
        model = flatbuffer.read(content)
        refuse_if_unsafe(model, content, switches)
        self._runner = Runner(model, switches, content)
        self._key = self._known(signature or next(iter(self._runner.signatures)))
        self._inputs = self._runner.signatures[self._key].inputs
        self._outputs = self._runner.signatures[self._key].outputs
        self._one_call = list(zip(self.input_shapes, self.input_types, strict=True))

    def __repr__(self) -> str:
        if self.kernel:
            return f"<Interpreter on {self.runtime}, {self.kernel} kernel>"
        return f"<Interpreter on {self.runtime}>"

    def run(self, inputs: Any, signature: str | None = None) -> dict[str, Array]:
        """Make one call with inputs of exactly the file's shapes. Returns the outputs by name."""
        key = self._known(signature or self._key)
        arrays = self._by_name(inputs, key)
        data.check_shapes(arrays, self._runner.specs(key))
        return self._runner.run(key, arrays)

    def predict(self, x: Any, verbose: int = 0, batch_size: int = 32) -> Array | list[Array]:
        """The outputs for any number of samples: an array, a list or dict of them, or an iterator.

        A file with a dynamic batch takes `batch_size` samples a call; any other its own number.
        """
        if batch_size < 1:
            raise UsageError(f"batch_size is {batch_size}. Give a number from 1.")
        arrays = x if type(x) is list else [x]
        if not verbose and self._is_one_call(arrays):
            outputs = [y if y.ndim else y[None] for y in self._runner.call(self._key, arrays)]
            return outputs[0] if len(outputs) == 1 else outputs
        calls: Any = self._calls(x, batch_size)
        if verbose:
            from tqdm import tqdm

            calls = tqdm(calls if isinstance(x, Iterator) else list(calls), unit="call")
        results = [
            [np.atleast_1d(y)[:real] for y in self._runner.run(self._key, inputs).values()]
            for inputs, real in calls
        ]
        if not results:
            raise UsageError("There are no samples. Give at least one.")
        outputs = [np.concatenate(parts) for parts in zip(*results, strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    def reset(self) -> None:
        """Put a stateful model back as it was before its first call."""
        self._runner.reset()

    @property
    def runtime(self) -> str:
        """The runtime in use, which is `lce`, `litert` or `tensorflow`."""
        return self._runner.runtime

    @property
    def kernel(self) -> str | None:
        """What runs the binary ops: an instruction set of ours, a kernel of LCE's, or `builtin`."""
        return self._runner.kernel

    @property
    def signatures(self) -> dict[str, dict[str, list[str]]]:
        named = self._runner.signatures.items()
        return {key: {"inputs": list(s.inputs), "outputs": list(s.outputs)} for key, s in named}

    @property
    def input_names(self) -> list[str]:
        return list(self._inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs)

    input_types, output_types = _of_each(lambda t: np.dtype(t.dtype.replace("string", "S")))
    input_shapes, output_shapes = _of_each(lambda tensor: tensor.shape)
    input_scales, output_scales = _of_each(_scale)
    input_zero_points, output_zero_points = _of_each(
        lambda t: t.quantization and t.quantization.zero_point[0]
    )

    def _known(self, key: str) -> str:
        if key not in self._runner.signatures:
            raise UsageError(
                f"There is no signature {key!r}. {choose_from(key, self._runner.signatures)}"
            )
        return key

    def _by_name(self, given: Any, key: str) -> dict[str, Array]:
        return data.by_name(given, self._runner.specs(key), self._runner.signatures[key].encode)

    def _is_one_call(self, arrays: list[Any]) -> bool:
        """Whether the arrays need no check or cut, which would take longer than a small model."""
        return [type(x) is np.ndarray and (x.shape, x.dtype) for x in arrays] == self._one_call

    def _calls(self, x: Any, batch_size: int) -> Iterator[tuple[dict[str, Array], int | None]]:
        specs = self._runner.specs(self._key)
        items = x if isinstance(x, Iterator) else [x]
        for item in items:
            arrays = self._by_name(item, self._key)
            # An iterator yields single samples, as for LCE, or whole batches.
            if isinstance(x, Iterator) and all(
                arrays[n].ndim < len(shape) for n, (_, shape) in specs.items()
            ):
                arrays = {name: array[None] for name, array in arrays.items()}
            yield from data.calls(arrays, specs, batch_size)
