"""Run a file beside its source, on every runtime setting, and pass a verdict."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from lce_convert import flatbuffer
from lce_convert.bridge.source import Source
from lce_convert.errors import InterpreterError, VerificationError
from lce_convert.report.data import Verification
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import MissingKernelError
from lce_convert.verification.settings import calls_worth_making, describe, settings_for
from lce_convert.verification.trial import MOST_CALLS, Trial, UnverifiableError

TOLERANCE = 1e-3  # of the largest output, for a lossless file


class RuntimeFaultError(VerificationError):
    """The file is right on some settings, so no stage is to blame."""


def replayable(samples: Any) -> Any:
    """Samples are gone through more than once."""
    if not isinstance(samples, Iterator):
        return samples
    return list(itertools.islice(samples, MOST_CALLS)).__iter__


def compare(
    source: Source,
    content: bytes,
    samples: Any,
    tolerance: float | None,
    *,
    lossy: bool = False,
    only: Switches | None = None,
) -> Verification:
    model, samples = flatbuffer.read(content), replayable(samples)
    tolerance = TOLERANCE if tolerance is None and not lossy else tolerance
    first: Trial | None = None
    errors: dict[Switches, float] = {}
    failures: dict[Switches, VerificationError] = {}
    for switches in [only] if only else settings_for(model):
        try:
            # Replaying the first trial's calls is quick, and enough unless a sign has flipped.
            most = calls_worth_making(model, switches.kernel)
            error = first.replay(switches, most) if first else None
            if error is None or not (lossy or error <= (tolerance or 0)):
                trial = Trial(source, model, content, switches, tolerance, lossy)
                error, first = trial.run(samples), first or trial
            errors[switches] = error
        except MissingKernelError as missing:
            raise UnverifiableError(str(missing)) from missing
        except InterpreterError as failure:
            failures[switches] = VerificationError(f"The converted file does not run. {failure}")
        except UnverifiableError:
            raise
        except VerificationError as failure:
            failures[switches] = failure
    if failures or first is None:
        raise _verdict(failures, list(errors))
    return first.result(max(errors.values()), list(map(describe, errors)))


def _verdict(
    failures: dict[Switches, VerificationError], right: Sequence[Switches]
) -> VerificationError:
    first = next(iter(failures.values()))
    if not right:
        return first
    wrong_on, right_on = (", ".join(map(describe, group)) for group in (failures, right))
    return RuntimeFaultError(
        f"{first} That is so on {wrong_on}, but not on {right_on}. So the cause is that runtime. "
        "If you will not use it, pass --no-verify."
    )
