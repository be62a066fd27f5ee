"""What the commands that talk to a cluster have in common: kubectl's flags, its formats, and completion of names."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pumice.cli import options

if TYPE_CHECKING:
    from pumice.api.wire import Json
    from pumice.live.kube.client import Client

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_COMPLETION_SECONDS = 3


def talk(kubeconfig: str | None, context: str | None, operation: Callable[[Client], Awaitable[T]]) -> T:
    """Runs an operation with a client. Whatever the server refuses ends the command with status 1."""
    import asyncio

    from pumice.live.kube.auth import CredentialsError
    from pumice.live.kube.client import ApiError, Client
    from pumice.live.kube.kubeconfig import find_endpoint

    async def with_client() -> T:
        async with Client(find_endpoint(kubeconfig, context)) as client:
            return await operation(client)

    try:
        return asyncio.run(with_client())
    except (ApiError, CredentialsError) as error:
        raise OSError(str(error)) from None


def talk_for_each(
    kubeconfig: str | None,
    context: str | None,
    names: Sequence[str],
    operation: Callable[[Client, str], Awaitable[str]],
) -> None:
    """Prints what came of each name. As with kubectl, one that fails does not stop the others."""
    from pumice.api.errors import Problem
    from pumice.cli.failures import tell
    from pumice.live.kube.client import ApiError
    from pumice.report.words import escaped

    async def all_succeed(client: Client) -> bool:
        failures = 0
        for name in dict.fromkeys(names):
            try:
                click.echo(escaped(await operation(client, name)))
            except (ApiError, OSError) as error:
                tell("error", [Problem(str(error))])
                failures += 1
        return not failures

    if not talk(kubeconfig, context, all_succeed):
        raise click.exceptions.Exit(1)


def on_stop_signal(stop: Callable[[], object]) -> None:
    """From within the event loop."""
    import asyncio
    import signal

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)


def checked_name(name: str) -> str:
    """An empty name, as from a variable that is not set, would address every object of its kind."""
    from pumice.api.admission.metadata import DNS_NAME

    for fault in DNS_NAME.check(name, ""):
        raise click.BadParameter(fault.message, param_hint="NAME")
    return name


def names_of(kind_name: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes the names of one of `api.kinds`, by the flags that have been typed so far."""

    def complete(ctx: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        import asyncio

        from pumice.api import kinds
        from pumice.api.errors import InputError
        from pumice.live.commands import fetch_all

        async def listed(client: Client) -> list[Json]:
            namespace = ctx.params.get("namespace") or client.endpoint.namespace
            return await asyncio.wait_for(fetch_all(client, getattr(kinds, kind_name), namespace), _COMPLETION_SECONDS)

        try:
            found = talk(ctx.params.get("kubeconfig"), ctx.params.get("context"), listed)
        except (OSError, InputError):
            return []  # a message would land in the middle of the line that is being typed
        return [name for each in found if (name := each["metadata"]["name"]).startswith(typed)]

    return complete


def flags(command: Function) -> Function:
    where = "The cluster. By default $KUBECONFIG, ~/.kube/config or the pod's account."
    kubeconfig = click.option("--kubeconfig", type=click.Path(), metavar="FILE", help=where)
    context = click.option("--context", metavar="NAME", help="The kubeconfig's context, if not its current one.")
    return kubeconfig(context(command))


namespace = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    shell_complete=names_of("NAMESPACE"),
    help="The namespace. By default, that of the kubeconfig's context.",
)
output = options.output_option("Text for people, or one document.", "json", "yaml")
timeout = click.option(
    "--timeout",
    "patience",
    metavar="DURATION",
    default="30s",
    show_default=True,
    callback=options.duration,
    help="How long to wait for a controller to act. With 0, do not wait.",
)
