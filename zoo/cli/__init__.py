"""The command line: it parses the arguments, calls one function, and shows the result.

The imports are inside the functions, where Ctrl-C is already caught.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

_INTERRUPTED = 130  # 128 + SIGINT, as shells report it


def main(words: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    import contextlib

    from zoo.cli import arguments, console
    from zoo.cli.text import note
    from zoo.errors import InputError, Interrupted, ZooError

    try:
        options = vars(arguments.parser().parse_args(words))
        from zoo.cli import commands

        as_json = options.pop("json")
        # Whatever a user's own network prints must not end up in the JSON.
        with console.warnings_as_lines(), contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            result = getattr(commands, f"{options.pop('command')}_command")(**options)
        with console.warnings_as_lines():
            console.show_json(result.document) if as_json else console.show_lines(result.lines())
        for problem in result.problems:
            note(f"Error: {problem}")
        if result.afterwards:
            with console.warnings_as_lines():
                result.afterwards()
        return 2 if result.problems else 0
    except ZooError as error:
        note(f"Error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        note("Error: Out of memory. Use less data or a smaller network, or close other programs.")
        return 1
    except Interrupted as interruption:
        note(str(interruption))
        return 128 + interruption.signal_number


def run(*command: str) -> NoReturn:
    """Be the whole process."""
    try:
        from zoo.cli import console

        with console.whole_process():
            status = main([*command, *sys.argv[1:]])
    except KeyboardInterrupt:
        try:
            os.write(2, b"Interrupted.\n")
        finally:
            os._exit(_INTERRUPTED)
    os._exit(status)  # every file is closed by now, and taking TensorFlow apart would cost most of a second
