"""The commands that check and explain decisions."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from trial_ledger.errors import InputError, shown
from trial_replay.cli.common import (
    EXIT_FAILED,
    EXIT_INCOMPLETE,
    AsJson,
    AsOf,
    LedgerPath,
    Timezone,
    emit,
)

commands = typer.Typer()

EXIT_CODES = {"pass": 0, "fail": EXIT_FAILED, "incomplete": EXIT_INCOMPLETE}

Alpha = Annotated[float, typer.Option(help="The chance of a false alarm in an honest trial.")]
Checkpoints = Annotated[
    list[Path] | None,
    typer.Option("--checkpoint", metavar="FILE", help="A signed checkpoint; may be repeated."),
]
PublicKey = Annotated[Path | None, typer.Option(metavar="FILE.pub", help="The checkpoints' key.")]
Assume = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="Audit as if the design had this [records] key, like records.draws=5000; may be repeated.",
    ),
]


def assumed(settings: list[str] | None) -> dict[str, object]:
    """The values of --assume by key. A whole number is a number, and anything else text."""
    values: dict[str, object] = {}
    for setting in settings or ():
        key, _, value = (part.strip(" \"'") for part in setting.partition("="))
        if not value:
            raise InputError(
                f"--assume {shown(setting)}: expected KEY=VALUE, like records.draws=5000"
            )
        values[key] = int(value) if value.isdecimal() and len(value) < 20 else value
    return values


@commands.command()
def audit(
    ledger: LedgerPath,
    alpha: Alpha = 0.001,
    as_of: AsOf = None,
    timezone: Timezone = None,
    checkpoints: Checkpoints = None,
    public_key: PublicKey = None,
    assume: Assume = None,
    as_json: AsJson = False,
) -> None:
    """Check every recorded decision against the design.

    Exits with 0 for pass, 1 for fail and 3 for incomplete.
    """
    from trial_replay.auditing import audit
    from trial_replay.cli.text.audit import audit_lines

    result = audit(
        ledger,
        alpha=alpha,
        as_of=as_of,
        timezone=timezone,
        checkpoints=checkpoints or (),
        public_key=public_key,
        assume=assumed(assume),
    )
    emit(result, as_json, lambda: audit_lines(result))
    raise typer.Exit(EXIT_CODES[result.verdict])


@commands.command()
def replay(
    ledger: LedgerPath, as_of: AsOf = None, timezone: Timezone = None, as_json: AsJson = False
) -> None:
    """Print recomputed and recorded π and q as CSV, one row a decision."""
    from trial_replay.replaying.engine import replay
    from trial_replay.replaying.table import write_decisions, write_decisions_json

    write = write_decisions_json if as_json else write_decisions
    write(replay(ledger, as_of=as_of, timezone=timezone), sys.stdout)


@commands.command()
def explain(
    ledger: LedgerPath,
    participant: Annotated[str, typer.Argument(metavar="PARTICIPANT")],
    as_of: AsOf = None,
    timezone: Timezone = None,
    as_json: AsJson = False,
) -> None:
    """Tell one decision's story: what was known, π, each step to q, and the record."""
    from trial_replay.cli.text.decision import explanation_lines
    from trial_replay.explaining import explain

    result = explain(ledger, participant, as_of=as_of, timezone=timezone)
    emit(result, as_json, lambda: explanation_lines(result))


@commands.command()
def calc(
    design: Annotated[Path | None, typer.Argument(metavar="DESIGN", help="A design file.")] = None,
    pi: Annotated[str | None, typer.Option(metavar="0.5,0.3,0.2", help="π for each arm.")] = None,
    counts: Annotated[
        str | None,
        typer.Option(
            metavar="68/145,53/118",
            help="ones/n for each arm; if normal, mean/sd/n, or mean/n with a known sd.",
        ),
    ] = None,
    draws: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Posterior draws, a column for each arm.")
    ] = None,
    assigned: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=10**9, help='The n of "n/2N".  [default: the outcomes counted]'
        ),
    ] = None,
    means: Annotated[
        str | None, typer.Option(metavar=".5,.6", help="True means, for the fixed-count benchmark.")
    ] = None,
    sizes: Annotated[str | None, typer.Option(metavar="20,80", help="Its fixed arm sizes.")] = None,
    sds: Annotated[
        str | None, typer.Option(metavar="1,2", help="Its SDs, unless outcomes are binary.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Work out π and q without a ledger, or the fixed-count benchmark."""
    from trial_replay.cli.text.decision import calculation_lines
    from trial_replay.designs import read_design
    from trial_replay.explaining import Calculation, calculate

    result, chosen = Calculation(), design and read_design(design)
    if not (means or sizes) or pi or counts or draws:
        if not chosen:
            raise InputError("give a DESIGN file, with --pi, --counts or --draws")
        per_arm = (
            [_numbers("--counts", each, "/") for each in counts.split(",")] if counts else None
        )
        result = calculate(
            chosen, pi=_numbers("--pi", pi) or None, counts=per_arm, draws=draws, assigned=assigned
        )
    if means or sizes:
        from trial_replay.inference.benchmark import fixed_count_benchmark

        centres, spreads = _numbers("--means", means), _numbers("--sds", sds)
        if chosen and chosen.outcome.model == "normal" and not spreads:
            if not chosen.outcome.sd:
                raise InputError("the design's outcomes are normal, with no known sd: give --sds")
            spreads = [chosen.outcome.sd] * len(centres)
        benchmark = fixed_count_benchmark(centres, _numbers("--sizes", sizes), spreads or None)
        result = result.model_copy(update={"benchmark": benchmark})
    emit(result, as_json, lambda: calculation_lines(result))


def _numbers(option: str, text: str | None, separator: str = ",") -> list[float]:
    try:
        return [float(part) for part in text.split(separator)] if text else []
    except ValueError as error:
        raise InputError(
            f"{option} {shown(text)}: expected numbers joined by {separator!r}"
        ) from error
