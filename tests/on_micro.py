"""The real TFLite Micro. It aborts on some files, so tests call this in another process."""

from tflite_micro import runtime


def outputs_of(content, calls, count):
    """For calls that follow each other."""
    micro, results = runtime.Interpreter.from_bytes(content, arena_size=4 << 20), []
    for inputs in calls:
        for position, x in enumerate(inputs):
            micro.set_input(x, position)
        micro.invoke()
        results.append([micro.get_output(position) for position in range(count)])
    return results
