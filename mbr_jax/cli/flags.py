"""What all commands' flags are made with. Each sets `group.name` as a gin binding would, and has no default."""

import argparse
import textwrap
from typing import Any


class Section:
    """A titled set of flags that belong to one group of settings."""

    def __init__(self, parser: argparse.ArgumentParser, title: str, group: str):
        self._flags, self._group = parser.add_argument_group(title), group

    def add(self, flags: str, help: str, *, name: str | None = None, to: str = "", **details: Any) -> None:
        """`to` names other groups that the flag sets as well."""
        name = name or flags.split()[-1].removeprefix("--").replace("-", "_")
        targets = " ".join(f"{group}.{name}" for group in (self._group, *to.split()))
        if "choices" not in details and details.get("action") != "store_true":
            details.setdefault("metavar", {int: "N", float: "X"}.get(details.get("type"), "FILE"))  # type: ignore[arg-type]
        self._flags.add_argument(*flags.split(), dest=targets, default=argparse.SUPPRESS, help=help, **details)


def numbers_by_name(text: str) -> dict[str, float]:
    try:
        return {name: float(number) for name, number in (entry.split("=") for entry in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError("give NAME=NUMBER, with commas between several") from None


def add_command(
    commands: Any, name: str, summary: str, input: tuple[str, str], examples: str
) -> argparse.ArgumentParser:
    """`input` is the name of the positional arguments, and what they are."""
    own = commands.add_parser(
        name.split()[-1],
        help=summary,
        description=f"{summary.capitalize()}. Defaults are in parentheses.",
        usage=f"%(prog)s {input[0]} [options]",
        prog=f"mbr-jax {name}",
        epilog="examples:\n" + textwrap.indent(textwrap.dedent(examples).strip(), "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    own.add_argument("input", nargs="*", metavar=input[0], help=input[1])
    own.add_argument("-q", "--quiet", action="store_true", help="no progress or timings, only warnings")
    own.add_argument(
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help="settings; --gin.NAME=VALUE overrides them, and flags override both",
    )
    return own
