"""Volcano's Command: an order for a Job or a Queue."""

from __future__ import annotations

from pumice.api.objects import Owner, Resource
from pumice.api.wire import Wire

OPEN_QUEUE, CLOSE_QUEUE = "OpenQueue", "CloseQueue"
QUEUE_COMMAND_NAMESPACE = "default"  # where vcctl puts a Command for a Queue
INSTALL_NAMESPACE = "pumice-system"  # pumice's own, unless it runs in another


class CommandBody(Wire, frozen=True):
    """A Volcano Command."""

    action: str = ""
    target: Owner = Owner()
    reason: str = ""


Command = Resource[CommandBody]
