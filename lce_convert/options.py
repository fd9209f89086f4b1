"""The options of a conversion.

Each is a keyword of `convert`, an attribute of `Converter`, and a flag of the command.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from lce_convert.common import option_values as read
from lce_convert.common.text import choose_from
from lce_convert.loading import LoadOptions
from lce_convert.pipeline.pass_list import PassSpec
from lce_convert.pipeline.plugins import Importable, import_all
from lce_convert.targets import TARGETS


class Topic(Enum):
    """The groups in which --help lists the flags."""

    COMMON = "common options"
    LOADING = "loading the model"
    CHECKS = "checks and reports"
    TYPES = "types and special ops"


class Flag(NamedTuple):
    """How the command takes an option."""

    topic: Topic
    usage: str  # as --help shows it; without a value it is a switch
    meaning: str
    read: Callable[[str], Any] | None = None
    choices: Sequence[str] = ()
    is_repeated: bool = False
    keyword: str = ""  # of `convert`, if that is not the attribute's name
    verifies: bool = False  # whether only verification uses it

    @property
    def name(self) -> str:
        return self.usage.split()[0]


def _targets() -> str:
    return "; ".join(f"{t.names[0]} is for {t.summary}" for t in dict.fromkeys(TARGETS.values()))


@dataclass(eq=False, repr=False)
class Options:
    target: Annotated[
        str | None,
        Flag(
            Topic.COMMON,
            "--target NAME",
            f"where the file will run: {_targets()}. By default, binary layers are for lce, any "
            "other model for current LiteRT, and C for delegate",
            choices=[*TARGETS],
        ),
    ] = None
    representative_dataset: Annotated[
        Any,
        Flag(
            Topic.COMMON,
            "--data FILE",
            "real samples, as a .npy or .npz, to round and check by",
            Path,
            keyword="data",
        ),
    ] = None
    labels: Annotated[
        Any,
        Flag(
            Topic.COMMON,
            "--labels FILE",
            "the samples' labels, so that the report gives the accuracy",
            Path,
            verifies=True,
        ),
    ] = None
    expect: Annotated[
        Any,
        Flag(
            Topic.COMMON,
            "--expect FILE",
            "the outputs that your own framework gave for the samples",
            Path,
            verifies=True,
        ),
    ] = None
    max_size: Annotated[
        int | str | None,
        Flag(
            Topic.COMMON,
            "--max-size SIZE",
            "find the passes that fit in a size such as 32KB, or with auto the smallest within "
            "--max-loss",
            read.size_or_auto,
        ),
    ] = None
    max_ram: Annotated[
        int | str | None,
        Flag(
            Topic.COMMON,
            "--max-ram SIZE",
            "with --format c, the RAM that a call may take",
            read.size,
        ),
    ] = None
    passes: Annotated[
        PassSpec | Iterable[PassSpec] | None,
        Flag(
            Topic.COMMON,
            "--passes LIST",
            "the rewrites to apply, such as default,quantize; `lce-convert passes` lists them",
            is_repeated=True,
        ),
    ] = None
    format: Annotated[
        str,
        Flag(
            Topic.COMMON,
            "--format NAME",
            "tflite (the default), c for firmware, or saved_model for float16 TFRA tables",
            choices=("tflite", "c", "saved_model"),
        ),
    ] = "tflite"
    imports: Annotated[
        Importable | Iterable[Importable],
        Flag(
            Topic.LOADING,
            "--import FILE",
            "a Python file or module that defines your own layers, quantizers or passes",
            is_repeated=True,
        ),
    ] = ()
    allow_lambda: Annotated[
        bool,
        Flag(
            Topic.LOADING,
            "--allow-lambda",
            "run the Python code in Lambda layers; only for a file that you trust",
        ),
    ] = False
    batch_size: Annotated[
        int | str | None,
        Flag(
            Topic.LOADING,
            "--batch-size N",
            "how many samples one call takes, or dynamic for any number; the default is 1",
            read.batch_size,
        ),
    ] = None
    input_shapes: Annotated[
        Mapping[str, Any],
        Flag(
            Topic.LOADING,
            "--input-shape SHAPE",
            "set sizes that the model leaves open, as in 1,224,224,3 or image=-1,224,224,3",
            read.named_shape,
            is_repeated=True,
        ),
    ] = field(default_factory=dict)
    input_values: Annotated[
        Mapping[str, Any],
        Flag(
            Topic.LOADING,
            "--input-value NAME=VALUE",
            "make an input of an ONNX model a constant, as in sr=16000",
            read.named_value,
            is_repeated=True,
        ),
    ] = field(default_factory=dict)
    channels_last: Annotated[
        bool,
        Flag(
            Topic.LOADING,
            "--channels-last",
            "give the images that an ONNX model takes and returns their channels last",
        ),
    ] = False
    signature_keys: Annotated[
        str | Sequence[str],
        Flag(
            Topic.LOADING,
            "--signature KEY",
            "convert only this entry point of a model that has several",
            is_repeated=True,
            keyword="signature",
        ),
    ] = ()
    tolerance: Annotated[
        float | None,
        Flag(
            Topic.CHECKS,
            "--tolerance X",
            "the error allowed, as a share of a channel's peak",
            read.tolerance,
            verifies=True,
        ),
    ] = None
    max_loss: Annotated[
        float | None,
        Flag(
            Topic.CHECKS,
            "--max-loss N",
            "the points of accuracy that a lossy pass may cost on your samples; the default is "
            "5. Without labels, the percent of answers that may change: 20",
            read.percent,
            verifies=True,
        ),
    ] = None
    strict: Annotated[
        bool,
        Flag(
            Topic.CHECKS, "--strict", "fail if a layer of few values stays float, or is stored wide"
        ),
    ] = False
    dump_dir: Annotated[
        str | os.PathLike[str] | None,
        Flag(Topic.CHECKS, "--dump-dir DIR", "save the model after each stage", Path),
    ] = None
    inference_input_type: Annotated[
        Any,
        Flag(
            Topic.TYPES,
            "--inference-input-type TYPE",
            "give each float input another type: int8, uint8",
            choices=("float32", "int8", "uint8"),
        ),
    ] = "float32"
    inference_output_type: Annotated[
        Any,
        Flag(
            Topic.TYPES,
            "--inference-output-type TYPE",
            "give each float output another type: int8, uint8, bits",
            choices=("float32", "int8", "uint8", "bits"),
        ),
    ] = "float32"
    experimental_default_int8_range: Annotated[
        tuple[float, float] | None,
        Flag(
            Topic.TYPES,
            "--default-int8-range LOW,HIGH",
            "guess every int8 range, only to measure latency",
            read.low_and_high,
        ),
    ] = None
    select_tf_ops: Annotated[
        bool,
        Flag(
            Topic.TYPES,
            "--select-tf-ops",
            "use TensorFlow's own kernels for the ops that LiteRT lacks",
        ),
    ] = False
    allow_custom_ops: Annotated[
        bool,
        Flag(
            Topic.TYPES,
            "--allow-custom-ops",
            "keep ops that you will register with the runtime yourself",
        ),
    ] = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """The options that the keywords of `convert` give. None stands for the default."""
        if unknown := sorted(keywords.keys() - KEYWORDS.keys()):
            raise TypeError(
                f"There is no option {unknown[0]!r}. {choose_from(unknown[0], KEYWORDS)}"
            )
        return cls(**{KEYWORDS[key]: x for key, x in keywords.items() if x is not None})

    def copy_to(self, other: "Options") -> None:
        for name in FLAGS:
            setattr(other, name, getattr(self, name))

    def for_verification(self) -> list[str]:
        """The options that are set, and that only verification uses."""
        names = list(VERIFYING)
        if self.max_size is not None:  # the search keeps to that limit too
            names.remove("max_loss")
        return [name for name in names if getattr(self, name) is not None]

    def load_options(self, tags: Sequence[str] = ("serve",)) -> LoadOptions:
        keys = self.signature_keys
        return LoadOptions(
            self.batch_size,
            self.input_shapes or {},
            [keys] if isinstance(keys, str) else list(keys or ()),
            tags,
            import_all(self.imports),
            self.allow_lambda,
            self.input_values or {},
            self.channels_last,
            fixed_for="generated C" if self.format == "c" else "",
            spares_memory=self.format == "c",
            samples=self.representative_dataset,
        )


FLAGS: dict[str, Flag] = {each.name: get_args(each.type)[1] for each in fields(Options)}
KEYWORDS = {flag.keyword or name: name for name, flag in FLAGS.items()}
VERIFYING = [name for name, flag in FLAGS.items() if flag.verifies]
