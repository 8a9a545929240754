"""Exit codes. Every kind of failure has its own, so a crash never looks like a failed audit."""

import sys
import traceback
from typing import Any

from typer.core import TyperGroup

from trial_ledger.errors import InputError
from trial_replay.cli.terminal import say, showing_progress

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INCOMPLETE, EXIT_BUG = 1, 2, 3, 4
EXIT_INTERRUPTED, EXIT_PIPE_CLOSED = 130, 141


class Commands(TyperGroup):
    """The group of all commands, which turns their exceptions into messages and exit codes."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands with their summaries whole, where the default cuts them short."""
        for command in self.commands.values():
            command.short_help = (command.help or "").partition("\n")[0]
        super().format_commands(ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        """Run the chosen command with a progress bar, and return what it returns."""
        try:
            with showing_progress():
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
