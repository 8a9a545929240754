"""The command that writes the audit as a page."""

from pathlib import Path
from typing import Annotated

import typer

from trial_replay.cli.auditing import Alpha, Assume, Checkpoints, PublicKey, assumed
from trial_replay.cli.common import AsJson, AsOf, LedgerPath, Timezone, emit

commands = typer.Typer()


@commands.command()
def report(
    ledger: LedgerPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ],
    blinded: Annotated[
        bool, typer.Option("--blinded", help="Leave out arms, outcomes, π, q and arm counts.")
    ] = False,
    alpha: Alpha = 0.001,
    as_of: AsOf = None,
    timezone: Timezone = None,
    checkpoints: Checkpoints = None,
    public_key: PublicKey = None,
    assume: Assume = None,
    as_json: AsJson = False,
) -> None:
    """Write the audit as one HTML page, to read, print and file.

    Exits with 0 once the page is written, whatever the verdict.
    """
    from trial_replay.reporting import report

    result = report(
        ledger,
        output,
        blinded=blinded,
        alpha=alpha,
        as_of=as_of,
        timezone=timezone,
        checkpoints=checkpoints or (),
        public_key=public_key,
        assume=assumed(assume),
    )
    kind = "blinded report" if blinded else "unblinded report"
    line = f"{result.verdict.upper()}  Wrote the {kind} to {result.path} ({result.bytes / 1000:,.0f} kB)."
    line += f" It assumes {result.assumed}." * bool(result.assumed)
    emit(result, as_json, lambda: [line])
