"""The command line. Heavy imports wait inside the commands, so that `--help` is quick."""

import os
import sys

from firstwords.core.errors import FirstwordsError

from .app import app


def main() -> None:
    try:
        app()
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted; Python must not flush to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (FirstwordsError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
