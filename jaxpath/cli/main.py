"""The entry point of `jaxpath` and `launch.py`: a thin layer over the Python API."""

import logging
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

import jaxpath
from jaxpath.cli.arguments import parse_arguments
from jaxpath.cli.commands import COMMANDS
from jaxpath.errors import Terminated, UserError, is_lack_of_memory

USER_ERROR, INTERRUPTED = 2, 130
_OUT_OF_MEMORY = (
    "Error: Memory ran out while tiles were read or scored. Free the device of other programs, or "
    "use a smaller model or data.image_size."
)


class _CurrentStderr(logging.Handler):
    """Looks `sys.stderr` up for each line: a progress bar replaces it, to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


_HANDLER = _CurrentStderr()


def main(words: Sequence[str] | None = None) -> int:
    logger = logging.getLogger("jaxpath")
    logger.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    has_peers = False
    try:
        arguments = parse_arguments(sys.argv[1:] if words is None else words)
        jaxpath.tune_process()
        has_peers, is_leader = _join(arguments)
        logger.setLevel(logging.INFO if is_leader else logging.ERROR)
        result = COMMANDS[arguments.command](arguments)
        print(result if is_leader else "", end="\n" * is_leader)
        return 0
    except (UserError, OSError) as error:
        status, message = USER_ERROR, f"Error: {error}"
    except (KeyboardInterrupt, Terminated) as stop:
        status = getattr(stop, "code", INTERRUPTED)
        message = "Stopped. Run the same command again to go on."
    except Exception as error:
        if is_lack_of_memory(error):
            status, message = USER_ERROR, _OUT_OF_MEMORY
        elif has_peers:
            status, message = 1, f"{traceback.format_exc()}Another process may have died."
        else:
            raise
    print(message, file=sys.stderr, flush=True)
    if has_peers:
        os._exit(status)  # A normal exit would wait for peers that are waiting for this one.
    return status


def _join(arguments: Namespace) -> tuple[bool, bool]:
    """Join any cluster that the flags name. Return whether they do, and whether this one leads."""
    names = "cluster", "coordinator", "processes", "process_id"
    flags = {name: getattr(arguments, name, None) for name in names}
    if set(flags.values()) == {None}:
        return False, True
    from jaxpath import cluster  # Here, to keep JAX out of `--help`.

    cluster.join_cluster(flags.pop("cluster"), **flags)
    return True, cluster.is_leader()
