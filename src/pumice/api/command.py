"""Volcano's Command: an order for a Job or a Queue."""

from __future__ import annotations

from pumice.api.objects import Owner, Resource
from pumice.api.wire import Wire

OPEN_QUEUE, CLOSE_QUEUE = "OpenQueue", "CloseQueue"


class CommandBody(Wire, frozen=True):
    action: str = ""
    target: Owner = Owner()


Command = Resource[CommandBody]
