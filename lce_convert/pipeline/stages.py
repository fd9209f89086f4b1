"""The way a model travels, from top to bottom."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lce_convert import flatbuffer
from lce_convert.bridge import grappler, mlir
from lce_convert.bridge.bodies import open_bodies
from lce_convert.bridge.freezing import freeze
from lce_convert.bridge.preparations import is_fake_quant
from lce_convert.bridge.recurrent import keep_lstms_as_loops
from lce_convert.bridge.reshapes import fill_in_shapes
from lce_convert.common.diagnostics import STAYS_FLOAT, Code
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model, lce, pseudo_ops
from lce_convert.graph import Context, Pass
from lce_convert.int8 import activations
from lce_convert.int8.calibration import Calibration
from lce_convert.int8.emission import EmitIntegerOps, join_int8_ops
from lce_convert.int8.settings import Int8
from lce_convert.loading.source import Source
from lce_convert.passes import DEFAULT
from lce_convert.pipeline import finishing
from lce_convert.pipeline.function_pass import name_of
from lce_convert.pipeline.stage import Conversion, NamedStep, Phases, Stage
from lce_convert.targets import DEFAULT as DEFAULT_TARGET
from lce_convert.targets.lowering import OPTIMIZATIONS, lowering
from lce_convert.targets.target import FUSED_LSTM, Target
from lce_convert.tfra.freezing import freeze_lookups


@dataclass(frozen=True)
class Recipe:
    """All that decides the stages of a conversion, beside its source."""

    passes: Sequence[Pass]
    target: Target = DEFAULT_TARGET
    int8: Int8 = field(default_factory=Int8)  # without what the passes and the samples add
    converter: mlir.Settings = field(default_factory=mlir.Settings)
    packed_outputs: bool = False
    samples: Any = None
    calibrations: dict[bytes, Calibration] = field(default_factory=dict)  # on those, so far

    @property
    def integers(self) -> Int8:
        """The settings for integers, with the layers that the passes have asked them for."""
        asking = [each for each in self.passes if each.calibrates]
        wanted = (lambda layer: any(each.selects(layer) for each in asking)) if asking else None
        return replace(self.int8, wanted=wanted, has_samples=self.samples is not None)

    def calibration_of(self, model: Model | None) -> Calibration | None:
        """What the samples show of a model. One that an earlier conversion had is measured once."""
        if self.samples is None or model is None:
            return None
        key = hashlib.blake2b(flatbuffer.write(model)).digest()
        if key not in self.calibrations:
            self.calibrations[key] = Calibration(model, self.samples)
        return self.calibrations[key]


def stages(recipe: Recipe, source: Source) -> Phases:
    target, listed, integers = recipe.target, set(map(type, recipe.passes)), recipe.integers
    needed = [each for each in source.needed_passes() if type(each) not in listed]
    passes = [(each, _step_of(each)) for each in (*needed, *recipe.passes)]
    for_target = NamedStep(f"target {target.names[0]}")
    workarounds = [(each, for_target) for each in (*source.workarounds(), *target.workarounds)]
    labelling: list[Pass] = [finishing.Label(target.description)]
    if recipe.packed_outputs:
        labelling.insert(0, finishing.ReturnBits())
    last = [
        *(
            (each, NamedStep(each.name))
            for each in (finishing.LowerSigns(), finishing.EmitDecoders())
        ),
        *((each, step) for each, step in workarounds if each.phase is Phase.FINISH),
        *((each, NamedStep(each.name)) for each in labelling),
    ]
    float16 = NamedStep("float16", lossy=recipe.converter.float16)
    int8 = NamedStep("int8", lossy=bool(integers.has_ranges or integers.wanted), calibrates=True)
    exact = replace(recipe.converter, float16=False)
    emitting = EmitIntegerOps(may_round=int8.lossy)
    suiting = finishing.SuitStatedWeights()
    restoring = partial(_restore, [each for each, _ in last])
    return {
        Phase.READ: [
            Stage("freeze", partial(_freeze, target), NamedStep("freeze")),
            *_unseen(source.tidying, is_optimization=True),
        ],
        Phase.REWRITE: [Stage(step.name, partial(_rewrite, each), step) for each, step in passes],
        Phase.LOWER: [
            *_lowering(recipe, for_target),
            *_unseen(mlir.preparations(recipe.converter)),
        ],
        Phase.CONVERT: [
            _lossy("mlir", partial(_to_model, recipe), recipe.converter, exact, float16),
        ],
        Phase.CALIBRATE: [
            Stage("samples", partial(_offer_samples, recipe), NamedStep("samples")),
            Stage("int8", partial(_plan_integers, integers), int8),
        ],
        Phase.EXPAND: [
            *_finishing((each, step) for each, step in workarounds if each.phase is Phase.EXPAND),
        ],
        Phase.ENCODE: [*_finishing([(suiting, NamedStep(suiting.name)), *passes])],
        Phase.FINISH: [
            Stage(emitting.name, partial(_finish, emitting), NamedStep(emitting.name), True, True),
            _lossy("join_int8_ops", _join_int8_ops, integers, Int8(), int8),
            *_finishing(last),
            Stage("restore", restoring, NamedStep("restore")),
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


def _lowering(recipe: Recipe, step: NamedStep) -> Iterator[Stage]:
    for each in lowering(recipe.target, packed_outputs=recipe.packed_outputs):
        if each.rewrites:
            is_optional = isinstance(each, OPTIMIZATIONS)
            yield Stage(each.name, partial(_lower, each), step, is_optional, is_optional)


def _unseen(passes: Sequence[Pass], *, is_optimization: bool = False) -> Iterator[Stage]:
    """The stages for rewrites that the report does not show."""
    for each in passes:
        yield Stage(each.name, partial(_prepare, each), NamedStep(each.name), True, is_optimization)


def _finishing(passes: Iterable[tuple[Pass, NamedStep]]) -> Iterator[Stage]:
    for each, step in passes:
        if each.finishes:
            yield Stage(name_of(each), partial(_finish, each), step, not step.is_pass)


def _lossy(name: str, work: Callable[..., None], given: Any, plain: Any, step: NamedStep) -> Stage:
    lossless = Stage(name, partial(work, plain), NamedStep(name))
    return Stage(name, partial(work, given), step, without_loss=lossless)


def _freeze(target: Target, conversion: Conversion, context: Context) -> None:
    conversion.target = target
    for doubt in conversion.source.doubts:
        context.note(Code.GUESSED_CODE, *doubt)
    graph = freeze(conversion.source.for_conversion())
    freeze_lookups(graph, context)
    conversion.graph = open_bodies(grappler.optimize(graph))


def _prepare(each: Pass, conversion: Conversion, context: Context) -> None:
    each.run(conversion.graph, Context(""))


def _rewrite(each: Pass, conversion: Conversion, context: Context) -> None:
    each.run(conversion.graph, context)
    if context.changes:
        fill_in_shapes(conversion.graph)


def _lower(each: Pass, conversion: Conversion, context: Context) -> None:
    """Run a stage of lowering. Its log counts the ops that result, and not each rewrite."""
    each.run(conversion.graph, context)
    context.changes.clear()
    for node in conversion.graph.nodes():
        if node.op in lce.OPS:
            context.changed(node.op)


def _to_model(
    recipe: Recipe, settings: mlir.Settings, conversion: Conversion, context: Context
) -> None:
    graph = conversion.graph
    is_fake_quantized = any(map(is_fake_quant, graph.nodes()))
    is_rounded = any(node.op == pseudo_ops.ROUND_TO_INT8 for node in graph.nodes())
    graph.signatures = {key: each for key, each in graph.signatures.items() if each.outputs}
    if FUSED_LSTM in recipe.target.lacks:
        keep_lstms_as_loops(graph)
    converted = mlir.convert(graph, settings) if graph.signatures else None
    conversion.model = model = conversion.source.rejoin(converted, context)
    conversion.target = recipe.target.for_model(model)
    conversion.has_stated_ranges = is_fake_quantized or is_rounded
    conversion.is_lossy |= settings.float16 or is_fake_quantized


def _offer_samples(recipe: Recipe, conversion: Conversion, context: Context) -> None:
    """Have the samples ready for the lossy passes. They are run only if one asks."""
    is_of_use = any(each.lossy or each.calibrates for each in recipe.passes)
    if is_of_use and not conversion.calibration:
        conversion.calibration = recipe.calibration_of(conversion.model)


def _plan_integers(settings: Int8, conversion: Conversion, context: Context) -> None:
    assert conversion.target
    needs_int8 = conversion.target.signs_need_int8
    model, calibration = _model_of(conversion), conversion.calibration
    activations.plan(model, settings, calibration, context, signs_need_int8=needs_int8)
    conversion.is_lossy |= settings.has_ranges and not conversion.has_stated_ranges


def _join_int8_ops(settings: Int8, conversion: Conversion, context: Context) -> None:
    join_int8_ops(_model_of(conversion), settings, context, is_stated=conversion.has_stated_ranges)


def _finish(each: Pass, conversion: Conversion, context: Context) -> None:
    each.finish(_model_of(conversion), context)


def _restore(last: Sequence[Pass], conversion: Conversion, context: Context) -> None:
    """Write the file. The source may offer a better one, unless that would undo a user's pass."""
    source, model, target = conversion.source, _model_of(conversion), conversion.target
    assert target
    source.restore(model)
    conversion.content = flatbuffer.write(model)
    asked = {step.name for step, x in conversion.logs.items() if step.is_pass and x.changes}
    is_plain = not conversion.is_lossy and asked <= {each.name for each in DEFAULT}
    if not (is_plain and (other := source.substitute(model, conversion.content, target))):
        return
    if not other.content:
        for each in last:
            each.finish(other.model, context)
        source.restore(other.model)
    conversion.model = other.model
    conversion.content = other.content or flatbuffer.write(other.model)
    for earlier in conversion.logs.values():
        earlier.changes.clear()
        if not other.content:
            earlier.diagnostics = [x for x in earlier.diagnostics if x.code not in STAYS_FLOAT]
    context.note(Code.NOTHING_GAINED, other.why)


def _model_of(conversion: Conversion) -> Model:
    assert conversion.model, "this stage comes after MLIR"
    return conversion.model
