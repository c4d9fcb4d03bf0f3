"""The errors that end a command without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad input or settings. The message names the cause, the place and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """


class Terminated(SystemExit):
    """SIGTERM during training, as `KeyboardInterrupt` is Ctrl-C."""


def is_lack_of_memory(error: BaseException) -> bool:
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def unknown_name(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one or the whole list."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.75)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {what} {name!r}. {hint}")


def require(holds: bool, key: str, value: object, expectation: str) -> None:
    """Refuse the setting `key` unless the condition on its value holds."""
    if not holds:
        raise UserError(f"{key} must be {expectation}, not {value!r}.")


def require_known_format(place: object, kind: str, version: int, newest: int) -> None:
    if version > newest:
        raise UserError(
            f"{place} has {kind} format {version}, and this jaxpath reads up to {newest}. "
            "Upgrade jaxpath."
        )


def require_positive(method: object, *names: str) -> None:
    """Refuse the settings `method.NAME` unless they are above 0."""
    for name in names:
        require(getattr(method, name) > 0, f"method.{name}", getattr(method, name), "above 0")


def require_non_negative(method: object, *names: str) -> None:
    for name in names:
        require(getattr(method, name) >= 0, f"method.{name}", getattr(method, name), "at least 0")


def require_shares(method: object, *names: str) -> None:
    for name in names:
        value = getattr(method, name)
        require(0 <= value <= 1, f"method.{name}", value, "from 0 to 1")
