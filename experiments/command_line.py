"""Turn an experiment's `main(out, ...)` into a command."""

import argparse
import inspect
from pathlib import Path


def run(main, argv=None):
    """Call `main` with an option for each of its counts, and a data file if it takes `file`."""
    parser = argparse.ArgumentParser(description=main.__globals__["__doc__"])
    parser.add_argument(
        "--out",
        type=Path,
        default="lrjax-experiments",
        metavar="DIR",
        help="the folder for figures (default: %(default)s)",
    )
    for name, parameter in list(inspect.signature(main).parameters.items())[1:]:
        if name == "file":
            about = "a table of numbers, with a label of 0 or 1 in its last column"
            parser.add_argument("file", nargs="?", type=Path, help=about)
        else:
            parser.add_argument(
                "--" + name.replace("_", "-"),
                type=int,
                nargs="+" if isinstance(parameter.default, tuple) else None,
                default=parameter.default,
                metavar="N",
                help="default: %(default)s",
            )
    return main(**vars(parser.parse_args(argv)))
