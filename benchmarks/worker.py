"""One measurement in a fresh process. It prints one line of JSON."""

import functools
import gc
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from catalog import REPORTED, WORK, ZOO

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")
Figures = dict[str, Any]


def memory(field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(match[1]) if match else 0


def measured(work: Callable[[], Any]) -> tuple[Any, Figures]:
    """The result, the time, and the peak memory above what was in use before."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forget the earlier peak
    before, start = memory("VmRSS"), time.perf_counter()
    result = work()
    return result, {"seconds": time.perf_counter() - start, "peak": memory("VmHWM") - before}


def load(name: str) -> Any:
    import models
    import tensorflow as tf
    import zoo_quantizers

    from lce_convert.loading import LoadOptions, identify, keras_files

    tf.keras.utils.set_random_seed(0)
    if name not in ZOO:
        return models.BUILDERS[name]()
    file: Any = identify(WORK / f"zoo/{name}.h5", allow_lambda=True)
    options = LoadOptions(modules=[zoo_quantizers], allow_lambda=True)
    with keras_files.opened(file, options, doubts=[]) as model:
        return model


def convert(name: str, converter: str, output: str, passes: str = "default") -> Figures:
    import larq_compute_engine as lce
    import models
    import tensorflow as tf

    from lce_convert import Converter

    model = load(name)
    chosen = Converter(model)
    chosen.passes, chosen.target = (
        passes,
        converter if converter in ("litert", "delegate") else "lce",
    )
    if converter.startswith("stock"):
        chosen = tf.lite.TFLiteConverter.from_keras_model(model)
    if converter == "stock float16":
        chosen.optimizations = [tf.lite.Optimize.DEFAULT]
        chosen.target_spec.supported_types = [tf.float16]
    run = chosen.convert
    if converter == "lce":
        run = functools.partial(lce.convert_keras_model, model)
    elif isinstance(chosen, Converter):
        run = functools.partial(chosen.convert, verify=False)  # as its peers do not
    content, figures = measured(run)
    Path(output).write_bytes(content)
    if converter == "ours" and name in ZOO and passes == "default":
        figures["verified"] = chosen.verify() is not None
        figures["summary"] = int((WORK / f"zoo/{name}.summary").read_text())
    if name in REPORTED:
        figures["summary"] = models.summary_bytes(model)
    return {**figures, "bytes": len(content)}


def planes(input_bits: str, kernel_bits: str, *outputs: str) -> Figures:
    """One layer as planes, as integers and in float, whichever of them is the fastest."""
    import models

    from lce_convert import convert
    from lce_convert.targets.lowering import integers, planes

    model = models.low_bit(int(input_bits), int(kernel_bits))
    settings = (16, 16, "delegate"), (0, 0, "delegate"), (0, 0, "builtin")
    for output, setting in zip(outputs, settings, strict=True):
        planes.MOST_PRODUCTS, integers.MOST_PRODUCTS, target = setting
        Path(output).write_bytes(convert(model, target=target, verify=False))
    return {}


def widths() -> Figures:
    from widths import write_files

    return {"names": write_files()}


def rivals(ours: str, mobile_net: str) -> Figures:
    """QuickNetSmall and a MobileNet of about its accuracy, both in int8."""
    import models
    import numpy as np
    import tensorflow as tf

    from lce_convert import convert

    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 224, 224, 3)).astype("f")
    Path(ours).write_bytes(convert(load("QuickNetSmall"), "default,quantize", data=x, verify=False))
    model = models.as_if_trained(tf.keras.applications.MobileNet(alpha=0.5, weights=None), rng)
    stock = tf.lite.TFLiteConverter.from_keras_model(model)
    stock.optimizations = [tf.lite.Optimize.DEFAULT]
    stock.representative_dataset = lambda: ([image[None]] for image in x)
    Path(mobile_net).write_bytes(stock.convert())
    return {}


def budgets() -> Figures:
    from budgets import measure

    return measure()


def firmware(name: str, folder: str) -> Figures:
    """As C. One of MLPerf Tiny's networks is int8 from end to end."""
    import models
    import numpy as np
    import tiny

    from lce_convert import Converter

    rng, build = np.random.default_rng(0), tiny.BUILDERS.get(name)
    model = models.as_if_trained(build(), rng) if build else load(name)
    shape, converter = (1, *model.input_shape[1:]), Converter(model)
    converter.format, converter.target = "c", "delegate"
    if build:
        converter.passes = "quantize"
        converter.representative_dataset = rng.normal(size=(16, *shape[1:])).astype("f")
        converter.inference_input_type = converter.inference_output_type = "int8"
    converter.convert(verify=False)
    Path(folder).mkdir(exist_ok=True)
    for file, text in converter.c_files("network").items():
        Path(folder, file).write_text(text)
    return {"shape": shape}


def save(name: str, output: str) -> Figures:
    load(name).save(output)
    return {}


def command(*arguments: str) -> Figures:
    """The whole command, above a process that has imported TensorFlow and run an op."""
    import larq  # noqa: F401
    import tensorflow as tf

    from lce_convert.cli import main

    tf.add(1, 1)
    code, figures = measured(lambda: main(arguments))
    if code:
        sys.exit(code)
    return figures


def infer(file: str) -> Figures:
    """Loading and calling on LiteRT with our kernels, with the file in memory."""
    from ai_edge_litert.interpreter import Interpreter

    from lce_convert import _kernels

    delegates = [_kernels.delegate()]

    def once() -> None:
        content = Path(file).read_bytes()
        interpreter = Interpreter(model_content=content, experimental_delegates=delegates)
        interpreter.allocate_tensors()
        details = interpreter.get_input_details()[0]
        interpreter.tensor(details["index"])().fill(1)
        interpreter.invoke()

    return measured(once)[1]


def start_up() -> Figures:
    """Our own imports: those before TensorFlow, and those after."""
    _, before = measured(lambda: __import__("lce_convert.cli.commands"))
    _, tensorflow = measured(lambda: __import__("tensorflow").keras.Model)
    modules = ("converter", "loading.keras_files", "loading.saved_model")
    _, after = measured(lambda: [__import__(f"lce_convert.{module}") for module in modules])
    return {"ours": before["seconds"] + after["seconds"], "tensorflow": tensorflow["seconds"]}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
