"""The switches and arguments of one plugin or action.

It notes which of them are asked for. The rest can have no effect, so no plugin needs a list of its own names.
"""

from __future__ import annotations

from pumice.api.wire import show
from pumice.policy.settings import Setting, suggestion

SWITCHES = (
    *("enableQueueOrder", "enableJobOrder", "enableTaskOrder", "enabledSubJobOrder", "enabledClusterOrder"),
    *("enablePredicate", "enableNodeOrder", "enableBestNode", "enabledHyperNodeOrder", "enabledHyperNodeGradient"),
    *("enableJobReady", "enabledSubJobReady", "enableJobPipelined", "enabledSubJobPipelined", "enableJobStarving"),
    *("enableJobEnqueued", "enabledAllocatable", "enabledOverused", "enablePreemptive", "enableHierarchy"),
    *("enablePreemptable", "enableReclaimable", "enabledVictim", "enableTargetJob", "enableReservedNodes"),
)

_BOOLEANS = {
    **dict.fromkeys(("true", "True", "TRUE", "t", "T", "1"), True),
    **dict.fromkeys(("false", "False", "FALSE", "f", "F", "0"), False),
}


class Options:
    """The entry of one plugin or action, with the names that have been read from it."""

    def __init__(self, setting: Setting, tier: int = 0) -> None:
        self.setting = setting
        self.tier = tier
        self._asked: set[str] = set()

    @property
    def is_tuned(self) -> bool:
        """Whether the file says more than the name."""
        return bool(self.setting["arguments"].value) or any(self.setting[name].given for name in SWITCHES)

    def switch(self, name: str) -> bool:
        assert name in SWITCHES
        self._asked.add(name)
        value = self.setting[name].value
        return value if isinstance(value, bool) else name != "enableHierarchy"

    def argument(self, name: str) -> Setting:
        self._asked.add(name)
        return self.setting["arguments"][name]

    def flag(self, name: str, default: bool) -> bool:
        argument = self.argument(name)
        value = _BOOLEANS.get(argument.value) if isinstance(argument.value, str) else argument.value
        if isinstance(value, bool):
            return value
        _ignore(argument, "true or false", default)
        return default

    def whole_number(self, name: str, default: int) -> int:
        argument = self.argument(name)
        if type(argument.value) is int:
            return argument.value
        _ignore(argument, "a whole number with no quotes", default)
        return default

    def weight(self, name: str, default: int) -> int:
        weight = self.whole_number(name, default)
        if weight < 0:
            self.argument(name).error(f"expected a whole number, 0 or more, got {weight}")
        return weight

    def text(self, name: str, default: str = "") -> str:
        argument = self.argument(name)
        if isinstance(argument.value, str):
            return argument.value
        _ignore(argument, "a string", default)
        return default

    def dismiss(self, name: str, message: str) -> None:
        """For a real argument that pumice does not act on."""
        if (argument := self.argument(name)).given:
            argument.warn(message)

    def dismiss_switch(self, name: str, message: str) -> None:
        """For a switch that pumice acts as if it were on."""
        if not self.switch(name):
            self.setting[name].warn(message)

    def warn_of_the_rest(self) -> None:
        for name in SWITCHES:
            if self.setting[name].given and name not in self._asked:
                self.setting[name].warn("has no effect on this plugin")
        arguments = self.setting["arguments"]
        for name in arguments.value if isinstance(arguments.value, dict) else ():
            if name in SWITCHES:
                arguments[name].warn("is ignored here: a switch goes beside the plugin's name")
            elif name not in self._asked:
                arguments[name].warn(f"unknown argument, ignored{suggestion(name, self._asked)}")


def _ignore(argument: Setting, expected: str, default: object) -> None:
    # Volcano passes over such a value too, so a file that works there must not become an error here.
    if argument.given:
        argument.warn(f"expected {expected}, got {show(argument.value)}: using {show(default)}, as Volcano does")
