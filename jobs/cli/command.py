"""What the commands share."""

import argparse
import json
from collections.abc import Callable
from typing import Any

Commands = Any  # what argparse's add_subparsers gives
Arguments = argparse.Namespace


def add_command(
    commands: Commands, name: str, command: Callable[[Arguments], int | None], store: bool = True
) -> argparse.ArgumentParser:
    """The function's docstring is the command's help, and what it returns the exit status."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=command.__doc__, description=command.__doc__
    )
    parser.set_defaults(command=command)
    if store:
        parser.add_argument(
            "--store",
            metavar="DIR",
            help="the store (default: $BIASZOO_STORE, else ./biaszoo-store)",
        )
    return parser


def given(arguments: Arguments, *but: str) -> dict[str, Any]:
    """The options that were typed, as keywords, so that the defaults are the Python function's."""
    left = ("command", "json", *but)
    return {name: v for name, v in vars(arguments).items() if v is not None and name not in left}


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))
