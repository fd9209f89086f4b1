"""The way a model travels, from top to bottom."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lce_convert import flatbuffer
from lce_convert.bridge import grappler, mlir
from lce_convert.bridge.bodies import open_bodies
from lce_convert.bridge.freezing import freeze
from lce_convert.bridge.preparations import is_fake_quant
from lce_convert.bridge.reshapes import fill_in_shapes
from lce_convert.common.diagnostics import STAYS_FLOAT, Code
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model, lce
from lce_convert.graph import Log, Pass
from lce_convert.int8.activations import Int8, quantize_activations, refuse_float_ops
from lce_convert.loading.source import Source
from lce_convert.passes import DEFAULT
from lce_convert.pipeline import finishing
from lce_convert.pipeline.function_pass import name_of
from lce_convert.pipeline.stage import Conversion, NamedStep, Phases, Stage
from lce_convert.targets import TARGETS
from lce_convert.targets.lowering import OPTIMIZATIONS, lowering
from lce_convert.targets.target import Target
from lce_convert.tfra.freezing import freeze_lookups


@dataclass(frozen=True)
class Options:
    passes: Sequence[Pass]
    target: Target = TARGETS["lce"]
    int8: Int8 = field(default_factory=Int8)
    converter: mlir.Settings = field(default_factory=mlir.Settings)
    packed_outputs: bool = False


def stages(options: Options, source: Source) -> Phases:
    target, listed = options.target, set(map(type, options.passes))
    needed = [each for each in source.needed_passes() if type(each) not in listed]
    passes = [(each, _step_of(each)) for each in (*needed, *options.passes)]
    for_target = NamedStep(f"target {target.names[0]}")
    workarounds = [(each, for_target) for each in (*source.workarounds(), *target.workarounds)]
    ends = [finishing.ReturnBits()] if options.packed_outputs else []
    last = [
        (finishing.EmitDecoders(), NamedStep("emit_decoders")),
        *((each, step) for each, step in workarounds if each.phase is Phase.FINISH),
        *((each, NamedStep(each.name)) for each in (*ends, finishing.Label(target.description))),
    ]
    float16 = NamedStep("float16", lossy=options.converter.float16)
    int8 = NamedStep("int8", lossy=options.int8.has_ranges, calibrates=True)
    exact = replace(options.converter, float16=False)
    ranged = replace(options.int8, signs_need_int8=target.signs_need_int8)
    return {
        Phase.READ: [
            Stage("freeze", _freeze, NamedStep("freeze")),
            *_unseen(source.tidying, is_optimization=True),
        ],
        Phase.REWRITE: [Stage(step.name, partial(_rewrite, each), step) for each, step in passes],
        Phase.LOWER: [
            *_lowering(options, for_target),
            *_unseen(mlir.preparations(options.converter)),
        ],
        Phase.CONVERT: [
            _lossy("mlir", partial(_to_model, target), options.converter, exact, float16),
            _lossy("int8", _to_int8, ranged, Int8(), int8),
        ],
        Phase.EXPAND: [
            *_finishing((each, step) for each, step in workarounds if each.phase is Phase.EXPAND),
            Stage("check_int8", partial(_check_int8, options.int8), int8),
        ],
        Phase.ENCODE: [*_finishing(passes)],
        Phase.FINISH: [
            *_finishing(last),
            Stage(
                "restore",
                partial(_restore, target, [each for each, _ in last]),
                NamedStep("restore"),
            ),
        ],
    }


def without(phases: Phases, left_out: Collection[Stage | NamedStep]) -> Phases:
    def kept(listed: list[Stage]) -> Iterator[Stage | None]:
        return (s.without_loss if s in left_out or s.step in left_out else s for s in listed)

    return {phase: list(filter(None, kept(listed))) for phase, listed in phases.items()}


def _step_of(each: Pass) -> NamedStep:
    return NamedStep(
        name_of(each),
        is_pass=True,
        lossy=each.lossy,
        calibrates=each.calibrates,
        is_optimization=each in DEFAULT,
    )


def _lowering(options: Options, step: NamedStep) -> Iterator[Stage]:
    for each in lowering(options.target, packed_outputs=options.packed_outputs):
        if each.rewrites:
            is_optional = isinstance(each, OPTIMIZATIONS)
            yield Stage(each.name, partial(_lower, each), step, is_optional, is_optional)


def _unseen(passes: Sequence[Pass], *, is_optimization: bool = False) -> Iterator[Stage]:
    """Rewrites that the report does not show."""
    for each in passes:
        yield Stage(each.name, partial(_prepare, each), NamedStep(each.name), True, is_optimization)


def _finishing(passes: Iterable[tuple[Pass, NamedStep]]) -> Iterator[Stage]:
    for each, step in passes:
        if each.finishes:
            yield Stage(name_of(each), partial(_finish, each), step, not step.is_pass)


def _lossy(name: str, work: Callable[..., None], given: Any, plain: Any, step: NamedStep) -> Stage:
    lossless = Stage(name, partial(work, plain), NamedStep(name))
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
    graph = conversion.graph
    conversion.is_fake_quantized = any(map(is_fake_quant, graph.nodes()))
    graph.signatures = {key: each for key, each in graph.signatures.items() if each.outputs}
    converted = mlir.convert(graph, settings) if graph.signatures else None
    conversion.model = conversion.source.rejoin(converted, log)
    conversion.model.has_integer_kernels = target.has_integer_kernels
    conversion.model.free_bits = target.free_bits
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


def _restore(target: Target, last: Sequence[Pass], conversion: Conversion, log: Log) -> None:
    """The source may offer a better file, unless a pass that was asked for would be lost."""
    source, model = conversion.source, _model_of(conversion)
    source.restore(model)
    conversion.content = flatbuffer.write(model)
    asked = {step.name for step, x in conversion.logs.items() if step.is_pass and x.changes}
    is_plain = not conversion.is_lossy and asked <= {each.name for each in DEFAULT}
    if not (is_plain and (other := source.substitute(model, conversion.content, target))):
        return
    if not other.content:
        for each in last:
            each.finish(other.model, log)
        source.restore(other.model)
    conversion.model = other.model
    conversion.content = other.content or flatbuffer.write(other.model)
    for earlier in conversion.logs.values():
        earlier.changes.clear()
        if not other.content:
            earlier.diagnostics = [x for x in earlier.diagnostics if x.code not in STAYS_FLOAT]
    log.note(Code.NOTHING_GAINED, other.why)


def _model_of(conversion: Conversion) -> Model:
    assert conversion.model, "this stage comes after MLIR"
    return conversion.model
