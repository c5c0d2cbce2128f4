"""The command line: arguments and printing. Help loads no heavy library, so it is instant."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from raygraph.cli.parser import build_parser
from raygraph.cli.values import pairs_of, value_of
from raygraph.errors import RaygraphError


def main(argv: Sequence[str] | None = None) -> int:
    flags = vars(build_parser().parse_args(argv))
    verbose = flags.get("verbose", False)
    from raygraph.runtime.tuning import tune_process

    tune_process()
    from raygraph.cli.commands import COMMANDS
    from raygraph.cli.demo import demo

    try:
        with _sigterm_as_ctrl_c():
            if "model_args" in flags:
                flags["model_args"] = pairs_of("--model-arg", flags["model_args"], value_of)
            (COMMANDS | {"demo": demo})[flags.pop("command")](flags)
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
        if argv is None:  # The process is about to end, which takes seconds if all is collected.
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
