"""The commands that ask what a design does: in this trial, in general, and to the estimates."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from trial_ledger.errors import InputError
from trial_replay.cli.common import AsJson, AsOf, LedgerPath, emit

commands = typer.Typer()

Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a design key, like allocation.gamma=0.5. Values with commas are swept.",
    ),
]
Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        metavar="NAME",
        help="How runs are analysed: naive, aipw, aipw_two_point, batched_ols or "
        "batched_ols_pooled. Repeatable.  [default: naive]",
    ),
]
Alpha = Annotated[float, typer.Option(help="The two-sided level of tests and intervals.")]
Reps = Annotated[
    int | None,
    typer.Option(metavar="N", help="How many runs. By default, fewer for a long trial."),
]
Seed = Annotated[int, typer.Option(metavar="S", help="The same seed gives the same result.")]
Workers = Annotated[
    int | None, typer.Option(metavar="W", help="How many cores to use.  [default: all]")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]


def _writable(page: Path | None) -> Path | None:
    """Refuses a page that cannot be written before the runs, and not after them."""
    if page:
        from trial_replay.reporting.pages import check_destination

        check_destination(page)
    return page


Page = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE.html", callback=_writable, help="Also write a page."
    ),
]


@commands.command()
def whatif(
    ledger: LedgerPath,
    designs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DESIGN]...", help="Other designs.  [default: the trial's own]"),
    ] = None,
    settings: Settings = None,
    from_decision: Annotated[
        int, typer.Option("--from", metavar="N", help="The first decision that they make.")
    ] = 1,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print only the shadow: q at every decision.")
    ] = False,
    methods: Methods = None,
    alpha: Alpha = 0.05,
    reps: Reps = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_of: AsOf = None,
    output: Page = None,
    as_json: AsJson = False,
) -> None:
    """Show what other designs would have done in this trial."""
    from trial_replay import counterfactual as api
    from trial_replay.cli.text.whatif import whatif_lines
    from trial_replay.simulation.variants import parse_changes

    changes = parse_changes(settings or ())
    if as_csv:
        if as_json or output:
            raise InputError("--csv prints the shadow alone; leave out --json and --output")
        api.shadows(
            ledger, designs or (), changes=changes, from_decision=from_decision, as_of=as_of
        ).write_csv(sys.stdout)
        return
    result = api.whatif(
        ledger,
        designs or (),
        changes=changes,
        from_decision=from_decision,
        as_of=as_of,
        methods=methods or ["naive"],
        alpha=alpha,
        reps=reps,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
    )
    emit(result, as_json, lambda: whatif_lines(result))
    if output:
        from trial_replay.reporting import write_whatif_page

        write_whatif_page(result, output)


@commands.command()
def simulate(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO", help="The arms' true means.")],
    designs: Annotated[list[Path], typer.Argument(metavar="DESIGN...", help="Designs to compare.")],
    settings: Settings = None,
    also: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A further scenario. Repeatable.")
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="LEDGER", help="Write one trial of the first design to a new ledger."),
    ] = None,
    methods: Methods = None,
    alpha: Alpha = 0.05,
    reps: Reps = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    output: Page = None,
    as_json: AsJson = False,
) -> None:
    """Compare designs' benefit, precision and reliability under a scenario."""
    from trial_replay import simulation as api
    from trial_replay.cli.text.simulation import simulation_lines
    from trial_replay.simulation.variants import parse_changes

    result = api.simulate(
        scenario,
        designs,
        changes=parse_changes(settings or ()),
        also=also or (),
        methods=methods or ["naive"],
        alpha=alpha,
        save=save,
        reps=reps,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
    )
    emit(result, as_json, lambda: simulation_lines(result))
    if output:
        from trial_replay.reporting import write_simulation_page

        write_simulation_page(result, output)


@commands.command()
def estimate(
    ledger: LedgerPath,
    alpha: Alpha = 0.05,
    reps: Reps = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_of: AsOf = None,
    as_json: AsJson = False,
) -> None:
    """Estimate treatment contrasts, with each interval's coverage under this design."""
    from trial_replay import inference as api
    from trial_replay.cli.text.estimates import estimates_lines

    result = api.estimate(
        ledger, as_of=as_of, alpha=alpha, reps=reps, seed=seed, workers=workers, scheduler=scheduler
    )
    emit(result, as_json, lambda: estimates_lines(result))
