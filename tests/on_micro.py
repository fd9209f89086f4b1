"""The real TFLite Micro. It aborts on some files, so tests call this in another process."""

from tflite_micro import runtime


def outputs_of(content, inputs, count):
    micro = runtime.Interpreter.from_bytes(content, arena_size=4 << 20)
    for position, x in enumerate(inputs):
        micro.set_input(x, position)
    micro.invoke()
    return [micro.get_output(position) for position in range(count)]
