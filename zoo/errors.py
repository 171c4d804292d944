"""The failures that the zoo expects. Each message names the cause and the way out."""

from collections.abc import Iterable


class ZooError(Exception):
    """An expected failure, which the command line shows without a traceback."""


class InputError(ZooError, ValueError):
    """Bad arguments, files or data. The command line exits with 2."""


class RunError(ZooError, RuntimeError):
    """Work that started and then failed. The command line exits with 1."""


class DivergedError(RunError):
    """The loss turned NaN or infinite. Resuming would only repeat that."""


class ZooWarning(UserWarning):
    """Something minor went wrong, and the job goes on. The command line shows it as one line."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a job, and its work is saved. The message gives the command that goes on."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a mistyped name, with the nearest right one."""
    import difflib  # here, as every command imports this module before it can catch Ctrl-C

    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices[:30])}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def missing_extra(purpose: str, extra: str) -> InputError:
    command = f'pip install ".[{extra}]"'
    return InputError(f"{purpose} needs the optional {extra} libraries. In a clone of the zoo, run: {command}")


def describe_error(error: BaseException) -> str:
    """Return the root cause of a Keras or TensorFlow error on one line, without the configs that Keras appends."""
    import re
    import textwrap

    message = str(error).rpartition("Exception encountered: ")[2]
    highlighted = re.search(r"\x1b\[1m(.*?)\x1b\[0m", message, re.DOTALL)
    message = re.split("Arguments received by|Full object config", highlighted[1] if highlighted else message)[0]
    return textwrap.shorten(message, 400, placeholder=" [...]")
