"""How a command ends when something goes wrong: with a message and an exit status, never a traceback."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from pumice.api.errors import InputError, Problem
from pumice.cli.process import OwnProcess
from pumice.report.words import escaped

BAD_INPUT = 2
_AS_LOGS = "pumice.problems_as_logs"
_OTHER_FAILURE = 1
_MOST_SHOWN = {"error": 100, "warning": 20}


class GuardedGroup(click.Group):
    """The root command, which turns every exception into a message and an exit status."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The entry point of the program."""
        return super().__call__(*args, obj=OwnProcess(), **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise  # click ends these quietly
        except InputError as error:
            tell("error", error.problems)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            _fail(ctx, "interrupted")
        except MemoryError:
            _fail(ctx, "out of memory")
        except OSError as error:
            _fail(ctx, str(error))
        except Exception as error:
            if os.environ.get("PUMICE_DEBUG"):
                raise
            _fail(ctx, f"a fault in pumice: {type(error).__name__}: {error} (PUMICE_DEBUG=1 shows where)")


def tell_in_logs() -> None:
    """From now on this command's problems are log records, also the one that ends it."""
    click.get_current_context().meta[_AS_LOGS] = True


def tell(level: str, problems: Sequence[Problem]) -> None:
    if (ctx := click.get_current_context(silent=True)) and ctx.meta.get(_AS_LOGS):
        for problem in problems:
            logging.getLogger("pumice").log(logging.getLevelNamesMapping()[level.upper()], "%s", problem)
        return
    label = click.style(f"{level}:", fg="red" if level == "error" else "yellow", bold=True)
    most = _MOST_SHOWN[level]
    for problem in problems[:most]:
        click.echo(f"{label} {escaped(str(problem))}", err=True)
    if len(problems) > most:
        click.echo(f"{label} and {len(problems) - most:,} more", err=True)


def _fail(ctx: click.Context, message: str) -> NoReturn:
    tell("error", [Problem(message)])
    ctx.exit(_OTHER_FAILURE)
