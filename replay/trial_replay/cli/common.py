"""What all commands share: arguments, exit codes, JSON, progress and safe terminal text."""

import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from trial_ledger.errors import InputError
from trial_ledger.progress import reporting_to
from trial_ledger.results import Result
from trial_ledger.text import printable

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INCOMPLETE, EXIT_BUG = 1, 2, 3, 4
EXIT_INTERRUPTED, EXIT_PIPE_CLOSED = 130, 141
QUIET_SECONDS = 1.0

LedgerPath = Annotated[Path, typer.Argument(metavar="LEDGER", help="The ledger file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Actor = Annotated[
    str | None,
    typer.Option(envvar="TRIAL_LEDGER_ACTOR", help="Who is recording.  [default: login name]"),
]
AsOf = Annotated[
    int | None, typer.Option(metavar="SEQ", min=1, help="Read the ledger as it stood at an event.")
]
Timezone = Annotated[
    str | None, typer.Option(help="The zone of times that state none, like Europe/London.")
]


class Commands(TyperGroup):
    """Gives every failure its own exit code, so that a crash never looks like a failed audit."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for command in self.commands.values():  # Wrapped, where the default cuts them short.
            command.short_help = (command.help or "").partition("\n")[0]
        super().format_commands(ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        try:
            with _progress_bar():
                return super().invoke(ctx)
        except BrokenPipeError:
            sys.stdout = None
            sys.exit(EXIT_PIPE_CLOSED)
        except (InputError, OSError) as error:
            say(*f"Error: {error}".split("\n"), err=True)
            sys.exit(EXIT_BAD_INPUT)
        except KeyboardInterrupt:
            say("Interrupted.", err=True)
            sys.exit(EXIT_INTERRUPTED)
        except Exception as error:
            if type(error).__module__.startswith(("typer", "click")):
                raise
            traceback.print_exc()
            say("Internal error: this is a fault in trial-ledger, not in the trial.", err=True)
            sys.exit(EXIT_BUG)


@contextmanager
def _progress_bar() -> Iterator[None]:
    """Shows work that outlasts a second: redrawn on a terminal, an occasional line in a log."""
    terminal = sys.stderr.isatty()
    due, drawn = monotonic() + QUIET_SECONDS, False

    def show(task: str, done: int, total: int) -> None:
        nonlocal due, drawn
        if done >= total:
            wipe()
        elif monotonic() >= due:
            filled = 30 * done // total
            line = f"{printable(task)} [{'#' * filled:.<30}] {done / total:4.0%}"
            print(f"\r{line}\x1b[K" if terminal else f"{line}\n", end="", file=sys.stderr)
            due, drawn = monotonic() + (0.1 if terminal else 5), terminal

    def wipe() -> None:
        nonlocal drawn
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr)
            drawn = False

    try:
        with reporting_to(show):
            yield
    finally:
        wipe()


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        typer.echo(printable(line), err=err)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Aligned lines: the first column to the left, figures to the right."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        lines.append("  " + "  ".join([row[0] + gaps[0], *figures]).rstrip())
    return lines


def emit(result: Result, as_json: bool, lines: Callable[[], Iterable[str]]) -> None:
    """Print a result as JSON, or as the lines that describe it."""
    if as_json:
        typer.echo(json.dumps(json.loads(result.model_dump_json()), indent=1))
    else:
        say(*lines())


def figure(value: float | None, form: str = ".4f") -> str:
    """A dash for no figure. A probability too small for its places keeps three digits."""
    if value is None:
        return "-"
    return (
        f"{value:.2e}"
        if form[-1] == "f" and form[0] == "." and 0 < abs(value) < 5e-5
        else format(value, form)
    )
