"""What a result must fit in, and how that is measured: as a file, or as firmware."""

from dataclasses import dataclass
from functools import lru_cache

from lce_convert import flatbuffer
from lce_convert.common.text import plain
from lce_convert.firmware import footprint
from lce_convert.firmware.plan import Plan
from lce_convert.report.survey import survey

_NAMED = 5  # layers in a refusal


@dataclass(frozen=True)
class Limits:
    size: int | None
    ram: int | None
    in_c: bool
    loss: float | None = None  # in points of accuracy or percent of the answers; None by default
    is_automatic: bool = False  # whether the size is the smallest within that loss

    def size_of(self, content: bytes) -> int:
        return footprint.flash_bytes(_plan(content)) if self.in_c else len(content)

    def has_ram_for(self, content: bytes) -> bool:
        return not self.ram or footprint.most_ram(_plan(content)) <= self.ram

    def allow(self, content: bytes) -> bool:
        return (not self.size or self.size_of(content) <= self.size) and self.has_ram_for(content)

    def too_large(
        self, content: bytes, cure: str = "make the largest of those layers smaller"
    ) -> str:
        rows = survey(content).layers
        sizes, stored = {x.name: x.bytes for x in rows}, {x.name: f" ({x.stored})" for x in rows}
        if self.in_c:
            sizes = {share.name: share.flash for share in footprint.shares(_plan(content))}
        names, size = sorted(sizes, key=lambda name: -sizes[name]), self.size_of(content)
        parts = [f"{sizes[x]:,} in {plain(x)}{stored.get(x, '')}" for x in names[:_NAMED]]
        if names[_NAMED:]:
            parts.append(f"{sum(sizes[x] for x in names[_NAMED:]):,} in the other layers")
        what, rest = ("C", "of shared code") if self.in_c else ("file", "that describe the ops")
        return (
            f"No {what} fits in {self.size:,} bytes. The smallest within reach has {size:,} bytes: "
            f"{', '.join(parts)}, and {size - sum(sizes.values()):,} {rest}. "
            f"Raise --max-size, or {cure}."
        )

    def too_little_ram(self, content: bytes, cure: str = "make those layers narrower") -> str:
        plan = _plan(content)
        return (
            f"No C fits in {self.ram:,} bytes of RAM. It needs {footprint.ram_bytes(plan):,} bytes "
            f"and up to {footprint.STACK + footprint.library_ram(plan):,} for the stack and the C "
            "library, with the peak in "
            f"{plain(', '.join(footprint.peak(plan)))}. Raise --max-ram, or {cure}."
        )


@lru_cache(maxsize=1)  # each limit asks about the same file in turn
def _plan(content: bytes) -> Plan:
    return Plan.of(flatbuffer.read(content))
