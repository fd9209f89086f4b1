"""Words and numbers for messages."""

import difflib
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

_SIZE = re.compile(
    r"(?i)(?P<number>\d{1,3}(,\d{3})+|\d*\.?\d+) *((?P<prefix>[kmg])(?P<binary>i?))?(b|bytes)?"
)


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


def meant(word: str, known: Iterable[str]) -> str:
    """The known name that differs from the word only in case, hyphens or underscores, if any."""
    names = list(known)
    alike = (name for name in names if _bare(name) == _bare(word))
    return word if word in names else next(alike, word)


def _bare(name: str) -> str:
    return re.sub("[-_]", "", name).lower()


def byte_count(given: int | str) -> int:
    """The bytes in a size such as 32000, 32KB or 1.5 MiB. It raises ValueError."""
    found = _SIZE.fullmatch(str(given).strip())
    if not found:
        raise ValueError(given)
    base = 1024 if found["binary"] else 1000
    power = {"": 0, "k": 1, "m": 2, "g": 3}[(found["prefix"] or "").lower()]
    count = int(Decimal(found["number"].replace(",", "")) * base**power)
    if count < 1:
        raise ValueError(given)
    return count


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
