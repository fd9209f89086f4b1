"""The `lce-convert` command: arguments in, text out."""

import sys
from collections.abc import Sequence

from lce_convert.cli import arguments, terminal
from lce_convert.common.text import gist
from lce_convert.errors import Error, RecipeError, UsageError

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    command, args = arguments.parse(list(sys.argv[1:] if argv is None else argv))
    try:
        with terminal.quiet(unless=args.debug):
            from lce_convert.cli import commands

            commands.BY_NAME[command](args)
    except KeyboardInterrupt:
        terminal.complain("interrupted", "Nothing was left half written.")
        return INTERRUPTED
    except BrokenPipeError:
        terminal.discard_output()
    except RecipeError as error:
        terminal.complain("error", error.message, error.code)
        return 2
    except Exception as error:
        if args.debug:
            raise
        unexpected = (
            f"{type(error).__name__}: {gist(error)}. "
            "This was not foreseen; --debug shows where it happened."
        )
        terminal.complain("error", str(error) if isinstance(error, Error) else unexpected)
        return 2 if isinstance(error, UsageError) else 1
    return 0
