"""The pods and gangs that operators and DaemonSets make before anything is placed, for `explain` to judge."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container

from pumice.api import kinds
from pumice.api.effects import Create, Patch
from pumice.api.errors import Problem
from pumice.api.objects import Object
from pumice.api.operators.membership import JOB_KINDS, job_key
from pumice.api.pod import Pod
from pumice.controllers.entropy import Entropy
from pumice.controllers.operator_groups import OperatorGroupController
from pumice.controllers.protocol import View
from pumice.controllers.registry import controllers_for
from pumice.sim.cluster.controllers import stand_ins
from pumice.sim.cluster.controllers.daemon_set import node_of
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import ApiServer, WriteError
from pumice.sim.input.script import Script


def make_first_pods(cluster: FakeCluster, script: Script, *, gangs: bool, queues_of: str) -> list[Problem]:
    """Runs those controllers until they have nothing to add. Returns a warning for each owner that is refused a pod."""
    server, made = cluster.server, list[Object]()
    own = controllers_for(queues_of, None)  # a job that waits in Kueue is a suspended Job with no pods
    roots = {kinds.DAEMON_SET, *JOB_KINDS, *([kinds.BATCH_JOB] if own else [])}
    controllers = [*own, *stand_ins(script.kinds & roots)]
    controllers += [OperatorGroupController(None, queues_of)] if gangs else []
    view, shown = View(server.store, Entropy(0), server.queues), 0
    latest: dict[str, Object] = {}
    refusals: dict[str, Problem] = {}
    while changes := [each for each in server.untaken[shown:] if isinstance(each, Object)]:
        shown, due = len(server.untaken), dict[tuple[int, str], None]()
        for obj in (each for each in changes if own or _is_played(each, latest)):
            old, latest[obj.uid] = latest.get(obj.uid), obj
            for position, controller in enumerate(controllers):
                if obj.kind in controller.watches:
                    due |= {(position, key): None for key in controller.changed(old, obj)}
        for position, key in due:
            for effect in controllers[position].reconcile(view, key, server.now).effects:
                if isinstance(effect, Create) or (isinstance(effect, Patch) and not effect.status):
                    try:
                        made += filter(None, [cluster.perform(effect)])
                    except WriteError as error:
                        refusals[key] = Problem(f"what it makes would be refused: {error}", subject=key)
    _bind_daemons(server, [each for each in made if isinstance(each, Pod) and each.is_daemon])
    return list(refusals.values())


def _is_played(obj: Object, played: Container[str]) -> bool:
    is_owned = any(owner.uid in played or owner.kind == kinds.DAEMON_SET.name for owner in obj.owners)
    return is_owned or obj.kind in (kinds.NODE, kinds.DAEMON_SET, *JOB_KINDS) or job_key(obj) is not None


def _bind_daemons(server: ApiServer, daemons: list[Pod]) -> None:
    """On a cluster they are there before any job. One for which its node has no room waits."""
    used: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in server.store.of(kinds.POD).values() if daemons else ():
        if pod.node_name and not pod.status.ended:
            used[pod.node_name].update(dict(pod.spec.requests.amounts))
    for pod in daemons:
        node = server.store.of(kinds.NODE)[node_of(pod)]
        room, asked = dict(node.allocatable), dict(pod.spec.requests.amounts)
        if all(used[node.name][name] + amount <= room.get(name, 0) for name, amount in asked.items()):
            used[node.name].update(asked)
            server.update(pod, node_name=node.name)
