"""The report as data, and its JSON format."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from lce_convert.errors import ModelError
from lce_convert.log import Decline, Loss

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Layer:
    name: str
    stored: str
    computed: str
    bytes: int
    ideal_bytes: int  # with each weight in as few bits as its distinct values need
    advice: str = ""
    stayed_float: bool = False  # though both its input and its kernel are binary


@dataclass(frozen=True)
class PassResult:
    name: str
    changes: dict[str, int]


@dataclass(frozen=True)
class Verification:
    calls: int
    inputs: str  # "seeded" or "given"
    runtime: str
    lossy: bool
    error: float  # the largest difference, over the largest output
    tolerance: float | None
    top1_agreement: float | None
    sign_flips: int  # that rounding explains


@dataclass
class Report:
    """`size` is the sum of the layers' bytes and `overhead`."""

    size: int
    overhead: int
    runtime: str
    layers: list[Layer]
    passes: list[PassResult] = field(default_factory=list)
    declines: list[Decline] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    verification: Verification | None = None

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "Report":
        try:
            fields: dict[str, Any] = json.loads(text)
            version = fields.pop("format_version")
            if version == FORMAT_VERSION:
                lists = {"layers": Layer, "passes": PassResult, "declines": Decline, "losses": Loss}
                fields.update(
                    {key: [kind(**item) for item in fields[key]] for key, kind in lists.items()}
                )
                fields["verification"] = fields["verification"] and Verification(
                    **fields["verification"]
                )
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(
                "This is not a whole lce-convert report. Write it again with --json."
            ) from error
        raise ModelError(
            f"The report has format version {version!r}. Upgrade lce-convert to read it."
        )

    def __str__(self) -> str:
        from lce_convert.report.rendering import render

        return render(self)
