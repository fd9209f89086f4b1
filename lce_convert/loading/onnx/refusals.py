"""All that a translation refuses, so that one message can list it."""

from collections import defaultdict

from lce_convert.errors import ModelError

_NAMED_NODES = 3


class NeedsFixedSizesError(ModelError):
    """A network is refused only for ops that cannot take an open size."""

    def __init__(self, listed: str) -> None:
        super().__init__(
            f"The ONNX file has what lce-convert can translate only at a fixed size: {listed}. "
            "If the batch is the open size, give --batch-size a number."
        )
        self.listed = listed


class Refusals:
    def __init__(self) -> None:
        self._always: dict[str, list[str]] = defaultdict(list)
        self._for_sizes: dict[str, list[str]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._always or self._for_sizes)

    def add(self, what: str, name: str, *, for_its_size: bool = False) -> None:
        if name not in (names := (self._for_sizes if for_its_size else self._always)[what]):
            names.append(name)

    def raise_if_any(self) -> None:
        if self._always:
            raise ModelError(
                f"The ONNX file has what lce-convert cannot translate: {_listed(self._always)}. "
                "Look for another export of this model, or cut off those nodes with "
                "onnx.utils.extract_model and compute them in your own code."
            )
        if self._for_sizes:
            raise NeedsFixedSizesError(_listed(self._for_sizes))


def _listed(names: dict[str, list[str]]) -> str:
    return "; ".join(f"{what} ({_some(own)})" for what, own in names.items())


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_NODES} more" if names[_NAMED_NODES:] else ""
    return ", ".join(map(repr, names[:_NAMED_NODES])) + more
