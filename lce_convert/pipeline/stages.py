"""The way a model travels, from top to bottom."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lce_convert import flatbuffer
from lce_convert.bridge import grappler, mlir
from lce_convert.bridge.bodies import open_bodies
from lce_convert.bridge.freezing import freeze
from lce_convert.bridge.preparations import is_fake_quant
from lce_convert.bridge.reshapes import fill_in_shapes
from lce_convert.bridge.source import Source
from lce_convert.common.diagnostics import STAYS_FLOAT, Code
from lce_convert.compression.int8.activations import Int8, quantize_activations, refuse_float_ops
from lce_convert.flatbuffer import Model, lce
from lce_convert.graph import Log, Pass
from lce_convert.loading.tflite import rejoining
from lce_convert.loading.tflite.source import FileSource, is_packed
from lce_convert.loading.tflite.transposes import CancelTransposes
from lce_convert.passes import DEFAULT, FuseBsign
from lce_convert.pipeline import finishing
from lce_convert.pipeline.function_pass import name_of
from lce_convert.pipeline.stage import Conversion, Stage, Step
from lce_convert.targets import TARGETS
from lce_convert.targets.lowering import OPTIMIZATIONS, lowering
from lce_convert.targets.target import Target
from lce_convert.tfra.freezing import freeze_lookups

MLIR = "mlir"


@dataclass(frozen=True)
class Options:
    passes: Sequence[Pass]
    target: Target = TARGETS["lce"]
    int8: Int8 = field(default_factory=Int8)
    converter: mlir.Settings = field(default_factory=mlir.Settings)
    packed_outputs: bool = False


def stages(options: Options, source: Source) -> list[Stage]:
    passes = [(each, _step_of(each)) for each in _with_fusion(options.passes, source)]
    is_file = isinstance(source, FileSource)
    target = Step(f"target {options.target.names[0]}")
    faults = [fault for fault in options.target.faults if not (is_file and fault.is_for_models)]
    float16 = Step("float16", lossy=options.converter.float16)
    int8 = Step("int8", lossy=options.int8.has_ranges, calibrates=True)
    exact = replace(options.converter, float16=False)
    ranged = replace(options.int8, signs_need_int8=options.target.signs_need_int8)
    last = [
        *[finishing.ReturnBits()] * options.packed_outputs,
        finishing.Label(options.target.description),
    ]
    late = [fault for fault in faults if not fault.is_early]
    best = partial(_keep_the_best, options.target, [*late, *last])
    return [
        Stage("freeze", _freeze, Step("freeze")),
        *_preparing([CancelTransposes()] * is_file),
        *(Stage(step.name, partial(_rewrite, each), step) for each, step in passes),
        *_lowering(options, target),
        *_preparing(mlir.preparations(options.converter)),
        _lossy(MLIR, partial(_to_model, options.target), options.converter, exact, float16),
        _lossy("int8", _to_int8, ranged, Int8(), int8),
        *_finishing([(fault, target) for fault in faults if fault.is_early]),
        Stage("check_int8", partial(_check_int8, options.int8), int8),
        *_finishing(passes),
        *_finishing([(fault, target) for fault in late]),
        *_finishing([(each, Step(each.name)) for each in last]),
        *[Stage("keep_the_best", best, Step("keep_the_best"), is_on_file=True)] * is_file,
    ]


def halves(listed: Sequence[Stage]) -> tuple[list[Stage], list[Stage]]:
    """The stages before any pass edits the file, and the rest."""
    middle = [stage.name for stage in listed].index("check_int8") + 1
    return list(listed[:middle]), list(listed[middle:])


def without(listed: Sequence[Stage], left_out: Collection[Stage | Step]) -> list[Stage]:
    kept = (s.without_loss if s in left_out or s.step in left_out else s for s in listed)
    return [stage for stage in kept if stage]


def _with_fusion(passes: Sequence[Pass], source: Source) -> Sequence[Pass]:
    """A file's packed layers are lifted as floats, and must not end up so."""
    is_missing = is_packed(source) and not any(isinstance(each, FuseBsign) for each in passes)
    return [*[FuseBsign()] * is_missing, *passes]


def _step_of(each: Pass) -> Step:
    return Step(name_of(each), is_pass=True, lossy=each.lossy, calibrates=each.calibrates)


def _lowering(options: Options, step: Step) -> Iterator[Stage]:
    for each in lowering(options.target, packed_outputs=options.packed_outputs):
        if each.rewrites:
            is_optional = isinstance(each, OPTIMIZATIONS)
            yield Stage(each.name, partial(_lower, each), step, is_optional, is_a_rewrite=True)


def _preparing(passes: Sequence[Pass]) -> Iterator[Stage]:
    """Rewrites that the user does not see."""
    for each in passes:
        work, step = partial(_prepare, each), Step(each.name)
        yield Stage(each.name, work, step, is_optional=True, is_a_rewrite=True)


def _finishing(passes: Sequence[tuple[Pass, Step]]) -> Iterator[Stage]:
    for each, step in passes:
        if type(each).finish is not Pass.finish:
            yield Stage(
                name_of(each),
                partial(_finish, each),
                step,
                not step.is_pass,
                is_on_file=True,
            )


def _lossy(name: str, work: Callable[..., None], given: Any, plain: Any, step: Step) -> Stage:
    lossless = Stage(name, partial(work, plain), Step(name))
    return Stage(name, partial(work, given), step, without_loss=lossless)


def _freeze(conversion: Conversion, log: Log) -> None:
    for doubt in conversion.source.doubts:
        log.note(Code.GUESSED_CODE, *doubt)
    graph = freeze(conversion.source)
    freeze_lookups(graph, log)
    conversion.graph = open_bodies(grappler.optimize(graph))


def _prepare(each: Pass, conversion: Conversion, log: Log) -> None:
    each.run(conversion.graph, Log(""))


def _rewrite(each: Pass, conversion: Conversion, log: Log) -> None:
    each.run(conversion.graph, log)
    if log.changes:
        fill_in_shapes(conversion.graph)


def _lower(each: Pass, conversion: Conversion, log: Log) -> None:
    """The log counts what the user cares about, not each step of the way."""
    each.run(conversion.graph, log)
    log.changes.clear()
    for node in conversion.graph.nodes():
        if node.op in lce.OPS:
            log.changed(node.op)


def _to_model(target: Target, settings: mlir.Settings, conversion: Conversion, log: Log) -> None:
    conversion.is_fake_quantized = any(map(is_fake_quant, conversion.graph.nodes()))
    graph, source = conversion.graph, conversion.source
    graph.signatures = {key: each for key, each in graph.signatures.items() if each.outputs}
    model = mlir.convert(graph, settings) if graph.signatures else None
    conversion.model = (
        rejoining.rejoin(source, model, log) if isinstance(source, FileSource) else model
    )
    _model_of(conversion).has_integer_kernels = target.has_integer_kernels
    conversion.is_lossy |= settings.float16


def _to_int8(settings: Int8, conversion: Conversion, log: Log) -> None:
    settings = replace(settings, is_fake_quantized=conversion.is_fake_quantized)
    conversion.model = quantize_activations(_model_of(conversion), settings, log)
    conversion.is_lossy |= settings.has_ranges


def _check_int8(settings: Int8, conversion: Conversion, log: Log) -> None:
    if settings.int8_only:
        refuse_float_ops(_model_of(conversion))


def _finish(each: Pass, conversion: Conversion, log: Log) -> None:
    each.finish(_model_of(conversion), log)


def _keep_the_best(target: Target, last: Sequence[Pass], conversion: Conversion, log: Log) -> None:
    """The source's own ops, if nothing was gained and no pass that was asked for would be lost."""
    source, model = conversion.source, _model_of(conversion)
    assert isinstance(source, FileSource)
    rejoining.restore_names(source, model)
    conversion.content = flatbuffer.write(model)
    asked = {step.name for step, x in conversion.logs.items() if step.is_pass and x.changes}
    if conversion.is_lossy or asked - {kind.name for kind in DEFAULT}:
        return
    if target.has_binary_ops and rejoining.has_unpacked(source, model):
        conversion.model = model = rejoining.as_packed(source)
        for each in last:
            each.finish(model, log)
        rejoining.restore_names(source, model)
        conversion.content = flatbuffer.write(model)
        news = "The file keeps its own ops, since we would have unpacked a layer."
    elif rejoining.is_no_better(source, model, conversion.content):
        conversion.model, conversion.content = source.original, source.content
        news = "Nothing made the file smaller, so it is an exact copy."
    else:
        return
    for earlier in conversion.logs.values():
        earlier.changes.clear()
        if is_packed(source):
            earlier.diagnostics = [x for x in earlier.diagnostics if x.code not in STAYS_FLOAT]
    log.note(Code.NOTHING_GAINED, news)


def _model_of(conversion: Conversion) -> Model:
    assert conversion.model, "this stage comes after MLIR"
    return conversion.model
