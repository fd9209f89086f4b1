"""Generated C as a program for this machine."""

import subprocess

import numpy as np
from tools import need, output_of

from lce_convert import flatbuffer
from lce_convert.firmware.sources import sources

WARNINGS = "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"
SANITIZED = "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


def write(files, folder):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def built(content, folder, *flags):
    """A function from the inputs of some calls to their outputs.

    Each array is a heap block of exactly its size, and the arena is spoilt before each call.
    """
    (signature,) = (model := flatbuffer.read(content)).entry_points().values()
    has_state = "NET_STATE_BYTES" in (write(sources(model, "net"), folder) / "net.h").read_text()
    ends = [*signature.inputs.values(), *signature.outputs.values()]
    sizes, count = [t.size * np.dtype(t.dtype).itemsize for t in ends], len(signature.inputs)
    blocks = {"arena": "NET_ARENA_BYTES", **({"state": "NET_STATE_BYTES"} if has_state else {})}
    blocks |= {f"p{i}": size for i, size in enumerate(sizes)}
    reads = " && ".join(f"fread(p{i}, {n}, 1, stdin)" for i, n in enumerate(sizes[:count]))
    lines = [
        *(f"#include <{name}.h>" for name in ("stdio", "stdlib", "string")),
        '#include "net.h"\nint main(void) {',
        *(f"void *{name} = malloc({size});" for name, size in blocks.items()),
        "net_reset_in(state);" * has_state,
        f"while ({reads}) {{ memset(arena, 0xa5, NET_ARENA_BYTES);",
        f"net_run_in({', '.join(blocks)});",
        *(f"fwrite(p{i}, {n}, 1, stdout);" for i, n in enumerate(sizes) if i >= count),
        "}",
        *(f"free({name});" for name in blocks),
        "}\n",
    ]
    (folder / "main.c").write_text("\n".join(lines))
    output_of(need("gcc"), "-std=c99", *WARNINGS, *flags, "net.c", "main.c", "-lm", cwd=folder)

    def run(*calls):
        given = b"".join(x.tobytes() for inputs in calls for x in inputs)
        written = np.frombuffer(subprocess.check_output([folder / "a.out"], input=given), np.uint8)
        starts = np.cumsum(sizes[count:-1], dtype=int)
        return [
            [
                part.copy().view(y.dtype).reshape(y.shape)
                for part, y in zip(np.split(row, starts), ends[count:], strict=True)
            ]
            for row in written.reshape(len(calls), -1)
        ]

    return run
