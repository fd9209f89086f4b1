"""Arithmetic on sizes. A size is a number, or an expression in the names of open sizes."""

import math
from collections.abc import Iterable
from typing import Any

import sympy

Size = Any  # an int, or an expression of SymPy's


def new_name(least: int | None = 0) -> Size:
    """A whole number that is known only when the model runs, from 0, from 1 or of any sign."""
    if least is None:
        return sympy.Dummy(integer=True)
    return sympy.Dummy(integer=True, **{"positive" if least else "nonnegative": True})


def is_fixed(size: Size) -> bool:
    return isinstance(size, int)


def simplified(size: Size) -> Size:
    """The size in the one form that equal sizes share."""
    if is_fixed(size):
        return size
    expanded = sympy.expand(size)
    return int(expanded) if expanded.is_Integer else expanded


def product(sizes: Iterable[Size]) -> Size:
    return simplified(math.prod(sizes))


def quotient(a: Size, b: Size) -> Size:
    """`a // b`, with their common factors cancelled."""
    if is_fixed(a) and is_fixed(b):
        return a // b
    return simplified(sympy.floor(sympy.cancel(sympy.sympify(a) / b)))


def is_at_least(a: Size, b: Size) -> bool:
    """Whether `a >= b` is proven, whatever the open sizes are."""
    if sympy.sympify(a - b).is_nonnegative:
        return True
    if isinstance(b, sympy.Min) and any(is_at_least(a, part) for part in b.args):
        return True
    return isinstance(a, sympy.Max) and any(is_at_least(part, b) for part in a.args)


def is_less(a: Size, b: Size) -> bool | None:
    """Whether `a < b`, or None if that depends on the open sizes."""
    if is_at_least(a, b):
        return False
    return True if is_at_least(b, a + 1) else None


def is_equal(a: Size, b: Size) -> bool | None:
    if simplified(a - b) == 0:
        return True
    return False if is_less(a, b) or is_less(b, a) else None


def larger(a: Size, b: Size) -> Size:
    return a if is_at_least(a, b) else b if is_at_least(b, a) else sympy.Max(a, b)


def smaller(a: Size, b: Size) -> Size:
    return b if is_at_least(a, b) else a if is_at_least(b, a) else sympy.Min(a, b)


def broadcast(*shapes: list[Size]) -> list[Size]:
    """The shape that these broadcast to. An open size must fit a fixed one that is not 1."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1 or (is_fixed(size) and size != 1):
                result[axis] = size
            elif not (size == 1 or is_fixed(result[axis])):
                result[axis] = larger(result[axis], size)
    return result
