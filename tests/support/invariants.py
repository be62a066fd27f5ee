"""The invariants of an engine's state. Every engine that a test builds is held to each when the test ends.

A new sort of thing that can be given to a pod (a card, a volume, a queue's share) adds its checks to `INVARIANTS`.
"""

from collections import Counter, defaultdict

from pumice.api.checkpoints import EVICT_AT
from pumice.api.kinds import NODE, POD
from pumice.api.storage import class_name, is_free
from pumice.cluster.gangs import GROUP_KINDS, gang_key, role_of
from pumice.cluster.nodes import Nodes
from pumice.cluster.reservations import ReservationKind
from pumice.framework.verdicts import rejections, weighted_scores
from pumice.plugins.volumes.storage import Storage, Volumes
from tests.support import claims, devices, flavors, room

_SAMPLED_PODS = 3


def _pods(engine):
    return [*engine.store.of(POD).values(), *engine.cluster.placeholders.values()]


def check_invariants(engine):
    for invariant in INVARIANTS:
        invariant(engine)


def check_decisions(engine, policy, binds):
    """Checks bindings as they are made. Later it is too late: a node may shrink, and a gang may lose a pod."""
    cluster = engine.cluster
    room.note_bindings(engine, binds)
    for bind in binds:
        placement = cluster.placements.by_uid[bind.pod.uid]
        assert cluster.nodes.objects[placement.row].name == bind.node
        if placement.gang is not None and policy.gangs:
            assert placement.gang.is_ready, f"{bind.pod} was bound without the rest of its gang"
        claims.check_binding(engine, bind)
        for account in placement.job.all_accounts():
            for resource, _ in placement.charged:
                used = account.used[resource]
                assert used <= account.limit.get(resource, used), f"{account} is given too much {resource}"
        devices.check_binding(engine, bind)
        profile = policy.profiles.get(bind.pod.spec.scheduler_name, policy.default_profile)
        for use in (use for use in profile.filters if use.plugin.name == "NodeResourcesFit"):
            for resource, _ in (("pods", 1), *bind.pod.spec.requests.amounts):
                free = cluster.nodes.resource(resource).free[placement.row]
                is_exempt = resource in (use.args or ()) or resource in cluster.parameters
                assert free >= 0 or is_exempt, f"{bind.node} is given too much {resource}"


def placements_follow_the_pods(engine):
    cluster = engine.cluster
    pods = {pod.uid: pod for pod in _pods(engine) if not pod.status.ended}
    placed = {uid: cluster.nodes.names[each.row] for uid, each in cluster.placements.by_uid.items()}
    assert placed.keys() <= pods.keys(), "a pod that has ended or gone still holds room"
    bound = {uid: pod.node_name for uid, pod in pods.items() if pod.node_name}
    assert {uid: placed.get(uid) for uid in bound} == bound
    by_row = {uid: cluster.nodes.names[row] for row, uids in cluster.placements.on_row.items() for uid in uids}
    assert by_row == placed
    assert cluster.placements.with_terms == sum(pods[uid].spec.terms is not None for uid in placed)


def columns_follow_the_objects(engine):
    table, nodes = engine.cluster.nodes, engine.store.of(NODE)
    if selector := engine.scheduler.policy.node_selector:
        nodes = {name: node for name, node in nodes.items() if selector & node.labels.items()}
    assert {name for name, row in table.row_of.items() if table.present[row]} == nodes.keys()
    assert table.count == len(nodes)
    used = defaultdict(Counter)
    for placement in engine.cluster.placements.by_uid.values():
        used[placement.row].update(dict(engine.cluster.latest(placement.pod).spec.requests.charge))
    has = {table.row_of[name]: dict(node.allocatable) for name, node in nodes.items()}
    for row, amounts in table.supplied.items():
        assert not any(has[row].get(resource) for resource, _ in amounts), "a device plugin's resource is overruled"
        has[row] |= amounts
    for resource in {resource for amounts in (*has.values(), *used.values()) for resource in amounts}:
        allocatable = [has.get(row, {}).get(resource, 0) for row in range(len(table))]
        column = table.resource(resource)
        assert column.allocatable.tolist() == allocatable, resource
        assert column.free.tolist() == [amount - used[row][resource] for row, amount in enumerate(allocatable)]


def gangs_follow_the_objects(engine):
    cluster = engine.cluster
    members = {(kind, key): [] for kind in GROUP_KINDS for key in engine.store.of(kind)}
    for pod in _pods(engine):
        if key := gang_key(pod) or (cluster.applications and cluster.serves(pod) and cluster.applications.key(pod)):
            members.setdefault(key, []).append(pod)
    assert cluster.gangs.keys() == members.keys()
    for key, pods in members.items():
        gang = cluster.gangs[key]
        placed = [pod for pod in pods if pod.uid in cluster.placements.by_uid and pod.deleted is None]
        placed = [pod for pod in placed if not (EVICT_AT in pod.annotations and cluster.is_victim(pod))]
        standing = placed + [pod for pod in pods if pod.status.phase == "Succeeded"]
        assert (gang.members, gang.placed, gang.ready_count) == (len(pods), len(placed), len(standing)), key
        assert gang.waiting.keys() == {pod.uid for pod in pods if cluster.is_waiting(pod)}, key
        for role in gang.minimum.roles:
            assert gang.ready_by_role[role] == sum(role_of(pod) == role for pod in standing), key


def reservations_follow_the_pods(engine):
    cluster, reservations = engine.cluster, engine.cluster.reservations
    waiting = {pod.uid: pod for pod in _pods(engine) if cluster.is_waiting(pod)}
    assert cluster.waiting.keys() == waiting.keys()
    expected = {uid: pod.status.nominated_node for uid, pod in waiting.items() if pod.status.nominated_node}
    expected = {uid: node for uid, node in expected.items() if reservations.withdrawn.get(uid) != node}
    expected |= {uid: each.node for uid, each in reservations.by_uid.items() if each.is_ours and uid in waiting}
    for uid, each in reservations.by_uid.items():
        if each.kind is ReservationKind.RESTART:
            assert each.owner.is_restarting, f"room is kept for {each.owner}, which is not restarting"
        if each.is_for_a_replacement:
            expected[uid] = each.node
    assert {uid: name for name, uids in reservations.on_node.items() for uid in uids} == expected
    terms = [each.pod.spec.terms for each in reservations.by_uid.values()]
    assert reservations.repelling == sum(bool(each and each.apart) for each in terms)


def accounts_follow_the_placements(engine):
    cluster, totals = engine.cluster, defaultdict(Counter)
    for placement in cluster.placements.by_uid.values():
        for account in placement.job.all_accounts() if placement.job else ():
            admits = cluster.placements.booked.get(placement.row)
            if admits and admits(placement.job.queue) and placement.pod.deleted is None:
                is_share = account is placement.job.queue.protected
                totals[account, "elsewhere"].update({} if is_share else dict(placement.charged))
                continue
            totals[account, "used"].update(dict(placement.charged))
            totals[account, "leaving"].update(dict(placement.charged) if placement.pod.deleted is not None else {})
    for reservation in cluster.reservations.by_uid.values():
        for account in reservation.accounts:
            totals[account, "reserved"].update(dict(reservation.charge or reservation.pod.spec.requests.charge))
            totals[account, "reserved"].update(dict(reservation.by_flavor))
    for account in {*cluster.queues.by_name.values(), *(account for account, _ in totals)}:
        for name in ("used", "leaving", "reserved", *(["elsewhere"] if cluster.other_pools is None else [])):
            kept = {resource: amount for resource, amount in getattr(account, name).items() if amount}
            assert kept == {resource: amount for resource, amount in totals[account, name].items() if amount}, account


def no_volume_is_given_twice(engine):
    """Nor is a claim given two volumes, and the pools hold exactly the volumes that are free."""
    cluster = engine.cluster
    allocations = [
        allocation
        for each in cluster.placements.by_uid.values()
        for allocation in each.allocations
        if isinstance(allocation, Volumes)
    ]
    pairs = {
        (choice.claim, choice.volume) for allocation in allocations for choice in allocation.choices if choice.volume
    }
    taken = {volume for _, volume in pairs}
    assert len(pairs) == len(taken) == len({claim for claim, _ in pairs})
    if cluster.volume_watchers:
        storage = cluster.shared(Storage)
        storage.catch_up()
        free = Counter(
            class_name(each) for each in storage.volumes.values() if is_free(each) and each.name not in taken
        )
        assert {name: len(pool) for name, pool in storage.pools.items() if len(pool)} == free
        pods = [pod for pod in _pods(engine) if pod.spec.volumes]
        users = {(use.key, pod.uid) for pod in pods for use in pod.spec.volumes.claims}
        assert {(claim, uid) for claim, uids in storage.users.items() for uid in uids.values()} == users


def cached_answers_equal_fresh_ones(engine):
    pods = list(_pods(engine))
    table = engine.cluster.nodes
    for pod in pods[-_SAMPLED_PODS:]:
        framework = engine.scheduler.picker.framework(pod)
        needs, fitting = framework.pod_class(pod), table.present.copy()
        for rejection in rejections(needs, Nodes(table)):
            fitting &= ~rejection.nodes
        rows = fitting.nonzero()[0]
        totals = sum(weighted_scores(framework, pod, Nodes(table, rows)).values(), 0 * rows).tolist()
        best = min(zip(totals, rows.tolist(), strict=True), key=lambda x: (-x[0], table.names[x[1]]), default=(0, None))
        assert framework.best_row(pod, needs) == best[1], pod


INVARIANTS = (
    devices.cards_follow_the_pods,
    claims.devices_follow_the_claims,
    placements_follow_the_pods,
    columns_follow_the_objects,
    gangs_follow_the_objects,
    reservations_follow_the_pods,
    accounts_follow_the_placements,
    flavors.charges_follow_the_labels,
    no_volume_is_given_twice,
    cached_answers_equal_fresh_ones,
    room.room_is_kept_only_by_the_rules,
)
