"""The command line: arguments and printing. Help loads no heavy library, so it is instant."""

import gc
import sys
from collections.abc import Sequence

from raygraph.cli.parser import build_parser
from raygraph.errors import RaygraphError


def main(argv: Sequence[str] | None = None) -> int:
    flags = vars(build_parser().parse_args(argv))
    verbose = flags.get("verbose", False)
    from raygraph.runtime.tuning import tune_process

    tune_process()
    from raygraph.cli.commands import COMMANDS
    from raygraph.cli.demo import demo

    try:
        (COMMANDS | {"demo": demo})[flags.pop("command")](flags)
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
