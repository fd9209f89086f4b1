"""What each command does, in terms of the API. TensorFlow loads only once the input looks right."""

import contextlib
import os
import sys
import threading
import typing
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from lce_convert import api, flatbuffer, loading
from lce_convert.cli import outputs, terminal
from lce_convert.common import files
from lce_convert.common.data_files import encoded, load_arrays
from lce_convert.common.diagnostics import Code, Log
from lce_convert.common.text import counted, plain, size, table
from lce_convert.errors import UsageError
from lce_convert.flatbuffer.reader import content_of
from lce_convert.loading.files import Found, OnnxFile, SavedModelFolder
from lce_convert.options import FLAGS, KEYWORDS, Options
from lce_convert.passes import DEFAULT, CastTables
from lce_convert.pipeline import pass_list, plugins
from lce_convert.report import assembly
from lce_convert.report.netron_server import preview
from lce_convert.report.rendering import render
from lce_convert.report.report import Report
from lce_convert.runtime import timing
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.interpreter import Interpreter
from lce_convert.runtime.on_delegate import why_missing
from lce_convert.runtime.profile import profile
from lce_convert.runtime.trial import refuse_if_unsafe

_C_SUFFIXES = (".c", ".h", ".cc", ".cpp")
_FOR_SAVED_MODELS = {
    "--output",
    "--format",
    "--passes",
    "--import",
    "--json",
    "--explain",
    "--debug",
    "--no-verify",
}


def convert(args: Namespace) -> None:
    options = Options.of({keyword: getattr(args, keyword) for keyword in KEYWORDS})
    if not args.verify and (idle := options.for_verification()):
        flag = FLAGS[idle[0]].name
        raise UsageError(f"{flag} is for verification. Leave out either it or --no-verify.")
    if args.labels and not args.data:
        raise UsageError("Labels need their samples. Give those with --data.")
    if args.expect and not args.data:
        raise UsageError("Expected outputs need their samples. Give those with --data.")
    if args.max_ram and args.format != "c":
        raise UsageError("--max-ram limits generated C. Give --format c, or leave it out.")
    model = loading.identify(args.model, allow_lambda=args.allow_lambda)
    _choose_keras(model)
    if args.format == "saved_model":
        _cast_saved_model(model, args)
        return
    if not args.format and Path(args.output or "").suffix.lower() in _C_SUFFIXES:
        raise UsageError(
            f"{args.output!r} is named like C, but would hold a .tflite. "
            "For C, give --format c and a folder with -o. Otherwise give --format tflite."
        )
    in_c = args.format == "c"
    inputs = [
        model.path,
        *(model.network.data_files if isinstance(model, OnnxFile) else ()),
        *filter(None, [args.data, args.labels, args.expect]),
        *map(Path, args.imports or ()),
    ]
    usual = outputs.usual_path(model, in_c=in_c)
    if in_c:
        outputs.check_c_folder(output := Path(args.output or usual), inputs)
    else:
        outputs.check(output := outputs.file_path(args.output, usual), args.output, inputs)
    if args.json:
        files.check_writable(args.json, inputs if in_c else [*inputs, output])
    options.representative_dataset = args.data and load_arrays(args.data)
    options.labels = args.labels and load_arrays(args.labels)
    options.expect = args.expect and load_arrays(args.expect)
    options.input_shapes = dict(args.input_shapes or ())
    options.input_values = dict(args.input_values or ())
    with terminal.progress() as show:
        options.imports = modules = plugins.import_all(options.imports)
        options.passes = pass_list.resolve(args.passes, modules)
        show("starting TensorFlow")
        converter = api.configured(model, options)
        converter.on_step = show
        content = converter.convert(verify=args.verify)
        report = converter.report
    if in_c:
        texts = converter.c_files(output.resolve().name)
        files.write_files(output, {name: text.encode() for name, text in texts.items()})
        written = f"{', '.join(texts)}. The header declares the function to call."
    else:
        outputs.write(output, content)
        written = f"{len(content):,} bytes ({size(len(content))})"
    _publish(report, args, explain=args.explain)
    print(f"Wrote {plain(str(output))}: {written}")
    _serve(content, output.name, args)


def inspect(args: Namespace) -> None:
    content = content_of(args.file)
    if args.json:
        files.check_writable(args.json, [args.file])
    _publish(api.inspect(content), args)
    _serve(content, Path(args.file).name, args)


def run(args: Namespace) -> None:
    output = args.output and outputs.file_path(args.output, Path("outputs.npz"))
    if output:
        outputs.check(output, args.output, [args.file, args.input])
    samples = load_arrays(args.input)
    interpreter = Interpreter(args.file, args.threads, signature=args.signature)
    if output and output.suffix.lower() not in (".npz", ".json") and interpreter.output_names[1:]:
        raise UsageError(
            f"The model has {len(interpreter.output_names)} outputs, and {output.name!r} holds "
            "one. Write a .npz."
        )
    results = interpreter.predict(samples, verbose=sys.stderr.isatty())
    listed = results if isinstance(results, list) else [results]
    listed = [y.astype(bytes) if y.dtype == object else y for y in listed]
    named = dict(zip(interpreter.output_names, listed, strict=True))
    if output:
        outputs.write(output, encoded(named, output.suffix.lower()))
    for name, y in named.items():
        print(f"{plain(name)}: {y.dtype} {y.shape}" + ("" if output else f"\n{y}"))
    kernel = f", {interpreter.kernel} kernel" if interpreter.kernel else ""
    written = f"; wrote {plain(str(output))}" if output else ""
    print(f"Ran on {interpreter.runtime}{kernel}{written}")


def benchmark(args: Namespace) -> None:
    with terminal.progress() as show:
        show("measuring")
        content = content_of(args.file)
        refuse_if_unsafe(flatbuffer.read(content), content, Switches())
        timings = timing.benchmark(content, args.threads, args.runs)
        layers = profile(content, args.threads[0], args.runs) if args.profile else {}
    switch = {True: "on", False: "off"}
    rows = [
        (t.runtime, t.kernel or "-", switch[t.xnnpack], str(t.threads), f"{t.ms:.3f}")
        for t in timings
    ]
    print(table([("runtime", "kernel", "XNNPACK", "threads", "ms"), *rows], "<<<>>"))
    print(f"The median of {counted(args.runs, 'run')} on {timing.platform_name()}")
    if layers:
        cells = [
            (layer if op else "(the end)", op, f"{t.own:.3f}", f"{t.before:.3f}")
            for (layer, op), t in layers.items()
        ]
        print("\n" + table([("layer", "op", "ms", "LiteRT's ops before it"), *cells], "<<>>"))
        print(f"The mean of as many runs on {counted(args.threads[0], 'thread')}")
    if timings[0].kernel and (reason := why_missing()):
        terminal.complain("warning", reason)


def passes(args: Namespace) -> None:
    modules = plugins.import_all(args.imports or ())
    for name in plugins.available(modules):
        try:
            maker = plugins.find(name, modules)
        except UsageError as error:
            terminal.complain("warning", str(error))
            continue
        traits = ["lossy" if getattr(maker, "lossy", False) else "lossless"]
        if any(type(each) is maker for each in DEFAULT):
            traits.append("default")
        print(f"{plain(name)} ({', '.join(traits)})")
        for line in (maker.__doc__ or "").strip().splitlines()[:1]:
            print(f"    {plain(line)}")
        for option, kind in pass_list.options_of(maker).items():
            is_choice = typing.get_origin(kind) is typing.Literal
            choices = typing.get_args(kind) if is_choice else [getattr(kind, "__name__", kind)]
            default = str(getattr(maker, option, ""))
            default = default.lower() if kind is bool else default
            print(plain(f"    {option}={default}  ({' | '.join(map(str, choices))})"))


BY_NAME: dict[str, Callable[[Namespace], None]] = {
    command.__name__: command for command in (convert, inspect, run, benchmark, passes)
}


def _choose_keras(model: Found) -> None:
    """Give imported code the `tf.keras` that the model was saved with. This process is ours."""
    if "tensorflow" not in sys.modules:
        os.environ["TF_USE_LEGACY_KERAS"] = "0" if getattr(model, "keras", 2) == 3 else "1"
        os.environ["KERAS_BACKEND"] = "tensorflow"


def _cast_saved_model(model: Found, args: Namespace) -> None:
    if not isinstance(model, SavedModelFolder) or not args.output:
        raise UsageError(
            "--format saved_model rewrites a SavedModel. Give one, and a new folder with -o."
        )
    args.output = Path(args.output)
    files.check_writable(args.output, [model.path], folder=True)
    if args.json:
        files.check_writable(args.json, [model.path, args.output])
    if pass_list.resolve(args.passes, plugins.import_all(args.imports or ())) != [CastTables()]:
        raise UsageError(
            "--format saved_model casts every TFRA table to float16. "
            "Give --passes cast_tables, alone and without options."
        )
    log = Log(CastTables.name)
    for flag in sorted(args.given - _FOR_SAVED_MODELS):
        log.note(
            Code.IDLE_FLAG, f"{flag} has no effect with --format saved_model.", "Leave it out."
        )

    from lce_convert.tfra.casting import cast_saved_model

    report = assembly.of_saved_model(cast_saved_model(model.path, args.output, log), log)
    _publish(report, args, explain=args.explain)
    print(f"Wrote {plain(str(args.output))}: {report.size:,} bytes ({size(report.size)})")


def _publish(report: Report, args: Namespace, *, explain: bool = False) -> None:
    if args.json:
        files.write_file(args.json, report.to_json().encode())
    print(render(report, explain=explain), flush=True)
    for warning in report.warnings:
        terminal.complain("warning", warning)


def _serve(content: bytes, name: str, args: Namespace) -> None:
    if args.netron:
        with preview(content, name=name), contextlib.suppress(KeyboardInterrupt):
            print("Press Ctrl-C to stop.", flush=True)
            threading.Event().wait()
