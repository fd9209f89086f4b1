"""`lce_convert.Report`, and its JSON format."""

import json
from dataclasses import asdict
from typing import Any

from lce_convert.common.diagnostics import Code, Diagnostic, Loss
from lce_convert.errors import ModelError
from lce_convert.firmware.footprint import Share
from lce_convert.report.data import (
    Accuracy,
    Budget,
    Expected,
    Findings,
    Firmware,
    Layer,
    PassResult,
    Verification,
)
from lce_convert.report.rendering import render

FORMAT_VERSION = 6
_ROWS = {"layers": Layer, "passes": PassResult, "losses": Loss}


class Report(Findings):
    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "Report":
        try:
            fields: dict[str, Any] = json.loads(text)
            version = fields.pop("format_version")
            if version == 1:
                fields["diagnostics"] = _diagnostics_of_version_1(fields)
            if version in (1, 2, 3):  # these said each diagnostic twice
                del fields["declines"], fields["warnings"]
            if version in range(1, FORMAT_VERSION + 1):
                fields.update(
                    {key: [kind(**row) for row in fields[key]] for key, kind in _ROWS.items()}
                )
                rows = ({**row, "code": Code(row["code"])} for row in fields["diagnostics"])
                fields["diagnostics"] = [Diagnostic(**row) for row in rows]
                _revive(fields["verification"] or {}, accuracy=Accuracy, expected=Expected)
                if shares := (fields.get("firmware") or {}).get("layers"):
                    shares[:] = (Share(**row) for row in shares)
                _revive(fields, verification=Verification, budget=Budget, firmware=Firmware)
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(
                "This is not a whole lce-convert report. Write it again with --json."
            ) from error
        raise ModelError(
            f"The report has format version {version!r}. Upgrade lce-convert to read it."
        )

    def __str__(self) -> str:
        return render(self)


def _revive(fields: dict[str, Any], **kinds: type) -> None:
    """Turn fields into objects. Each may be null, and an earlier version lacks some."""
    fields.update({key: kind(**fields[key]) for key, kind in kinds.items() if fields.get(key)})


def _diagnostics_of_version_1(fields: dict[str, Any]) -> list[dict[str, str]]:
    """The diagnostics of a report that had only their words, with the two general codes."""
    rows = [("declined", d["pass_name"], d["layer"], d["reason"]) for d in fields["declines"]]
    rows += [("warning", "", "", warning) for warning in fields["warnings"]]
    return [dict(zip(("code", "pass_name", "layer", "cause"), row, strict=True)) for row in rows]
