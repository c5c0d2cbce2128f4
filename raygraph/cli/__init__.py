"""The command line: arguments and printing. Help loads no heavy library, so it is instant."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from raygraph.cli.parser import as_keywords, build_parser
from raygraph.errors import RaygraphError
from raygraph.spelling import as_command


def main(argv: Sequence[str] | None = None) -> int:
    flags = vars(build_parser().parse_args(argv))
    from raygraph.runtime.tuning import tune_process

    tune_process()
    from raygraph.cli.commands import COMMANDS
    from raygraph.cli.demo import demo

    with as_command():
        return _exit_code(COMMANDS | {"demo": demo}, flags, ends_process=argv is None)


def _exit_code(commands: dict[str, Any], flags: dict[str, Any], *, ends_process: bool) -> int:
    verbose = flags.get("verbose", False)
    try:
        with _sigterm_as_ctrl_c():
            commands[flags.pop("command")](as_keywords(flags))
            sys.stdout.flush()
    except BrokenPipeError:  # Whoever read the output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13  # as for SIGPIPE
    except (RaygraphError, OSError) as error:
        if verbose:
            raise
        print(f"raygraph: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("raygraph: interrupted", file=sys.stderr)
        return 130
    finally:
        if ends_process:  # Ending takes seconds if all is collected.
            gc.freeze()
    return 0


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """Kubernetes, systemd and `ray job stop` end a process with it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
