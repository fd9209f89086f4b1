"""Words and numbers for messages."""

import difflib
from collections.abc import Iterable, Sequence


def plain(text: str) -> str:
    """Escape what a terminal would act on. Names in a model are not to be trusted."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def gist(error: BaseException, limit: int = 300) -> str:
    """The line of another library's error that says what went wrong."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if "error: " in line.lower()]
    line = (causes or lines or [type(error).__name__])[0]
    return plain(line[:limit]).rstrip(".")


def choose_from(word: str, known: Iterable[str]) -> str:
    """The cure for a name that does not exist."""
    names = sorted(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Choose from: {plain(', '.join(names))}." if names else "There are none."


def size(count: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if abs(count) >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Columns of plain text. `align` has a < or > for each."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip()
        for row in cells
    )
