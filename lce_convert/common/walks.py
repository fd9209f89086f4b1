"""The one graph walk that the others are made of."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def walk(starts: Iterable[Item], neighbours: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """The starts and all that can be reached from them, once each, depth first."""
    pending = list(starts)
    seen = set()
    while pending:
        item = pending.pop()
        if item not in seen:
            seen.add(item)
            yield item
            pending += neighbours(item)
