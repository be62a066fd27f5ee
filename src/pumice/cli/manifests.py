"""`pumice manifests`."""

from __future__ import annotations

import click
from click.core import ParameterSource

from pumice.cli import options

_OWN_NAMESPACE = "pumice-system"


@click.command()
@click.option("--crds/--no-crds", default=None, help="Print the CRDs alone, or all but the CRDs and the Namespace.")
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    default=_OWN_NAMESPACE,
    show_default=True,
    help="The namespace that pumice runs in.",
)
@click.option("--image", metavar="IMAGE", help="The image to run.  [default: pumice:VERSION]")
@options.config
@click.option("--no-controllers", is_flag=True, help="Only schedule, and leave Jobs to an existing Volcano.")
@click.option("--shadow", is_flag=True, help="Install a read-only dry run beside the scheduler in charge.")
@click.pass_context
def manifests(
    ctx: click.Context,
    crds: bool | None,
    namespace: str,
    image: str | None,
    configs: tuple[str, ...],
    no_controllers: bool,
    shadow: bool,
) -> None:
    """Print what installs pumice in a cluster.

    That is the CRDs, access rights, admission policies, FlowSchemas and a Deployment:

    \b
        pumice manifests --image IMAGE | kubectl apply -f -

    With --no-controllers or --shadow the CRDs are left out, since they are Volcano's to manage.
    Without --config the cluster's configuration stays as it is. A namespace other than the default must exist.
    To remove pumice and keep all else:

    \b
        pumice manifests --no-crds | kubectl delete --ignore-not-found -f -
    """
    from pumice.install.crds import definitions
    from pumice.install.rendering import render

    if crds:
        for each in ctx.command.params:
            if each.name != "crds" and ctx.get_parameter_source(each.name or "") is not ParameterSource.DEFAULT:
                raise click.UsageError(f"{each.opts[-1]} has no effect with --crds")
        click.echo(render(definitions()), nl=False)
        return

    from pumice.api.admission.metadata import DNS_LABEL
    from pumice.cli.failures import tell
    from pumice.install.configuration import config_map_data
    from pumice.install.installation import Installation, default_image

    for fault in DNS_LABEL.check(namespace, ""):
        raise click.BadParameter(fault.message, param_hint="--namespace")
    if image is not None and image.split() != [image]:
        raise click.BadParameter(f"expected a name such as example.com/pumice:1, got {image!r}", param_hint="--image")
    data, policy, warnings = config_map_data(configs)
    tell("warning", warnings)
    controllers = not (no_controllers or shadow)
    kueue = policy.shares.plugin.name == "kueue"
    installation = Installation(namespace, image or default_image(), data, controllers, shadow, kueue)
    first = definitions() if crds is None and controllers else []
    # Deleting a Namespace deletes all that is in it, and applying one removes the labels that its owner applied.
    if crds is None and namespace == _OWN_NAMESPACE:
        first.append(installation.namespace_object())
    click.echo(render([*first, *installation.objects()]), nl=False)
