import pytest
from msgspec.structs import replace

from pumice.api.decoding import decode
from pumice.api.effects import Create, Delete, Failure, Patch
from pumice.api.kinds import CONFIG_MAP, SECRET
from pumice.api.store import Store
from pumice.controllers.protocol import Plan
from tests.support.controllers import Controllers


def config_map(name="a", version=1):
    metadata = f'{{"name": "{name}", "uid": "uid-{name}", "resourceVersion": "{version}"}}'
    return decode(CONFIG_MAP, f'{{"metadata": {metadata}}}'.encode())


def creation(name):
    return Create(CONFIG_MAP, {"metadata": {"name": name, "namespace": "default"}})


class Rig:
    """A controller with one key, which plans whatever the test says, and the reconciler that runs it."""

    watches = (CONFIG_MAP,)
    first_keys = ()
    wants_unowned_pods = False

    def __init__(self, plan):
        self.plan, self.calls = plan, 0
        self.store = Store()
        self.reconciler = Controllers(self.store, 0, [self])
        self.see(config_map())

    def changed(self, old, new):
        return ["key"]

    def reconcile(self, view, key, now):
        self.calls += 1
        return self.plan(view)

    def see(self, obj):
        self.reconciler.changed(self.store.put(obj), obj)

    def lose(self, obj):
        self.reconciler.changed(self.store.remove(obj.kind, obj.key), None)


def patching(view):
    return Plan([Patch(view.store.get(CONFIG_MAP, "default/a"), {}, if_unchanged=True)])


def test_a_key_rests_until_the_watch_has_caught_up_with_its_patch():
    rig = Rig(patching)
    (patch,) = rig.reconciler.run(0)

    rig.reconciler.written(patch, config_map(version=10))
    rig.see(config_map(version=9))
    assert not rig.reconciler.busy

    rig.see(config_map(version=11))
    assert (rig.reconciler.busy, rig.reconciler.next_wake) == (True, None)


def test_a_deletion_shows_once_the_object_is_terminating():
    rig = Rig(lambda view: Plan([Delete(config_map())]))
    rig.reconciler.written(*rig.reconciler.run(0), None)

    rig.see(config_map(version=2))
    assert not rig.reconciler.busy

    rig.see(replace(config_map(version=3), deleted=1.0))
    assert rig.reconciler.busy


def test_an_object_that_came_and_went_before_the_reply_is_not_waited_for():
    rig = Rig(lambda view: Plan([creation("b")]))
    (create,) = rig.reconciler.run(0)

    rig.see(config_map("b"))
    rig.lose(config_map("b"))
    rig.reconciler.written(create, config_map("b"))

    assert rig.reconciler.busy


def test_the_wait_for_an_object_that_the_watch_never_reports_has_an_end():
    rig = Rig(lambda view: Plan([creation("b")]))
    rig.reconciler.written(*rig.reconciler.run(0), config_map("b"))

    assert rig.reconciler.run(119) == []
    assert len(rig.reconciler.run(rig.reconciler.next_wake)) == 1


def test_a_write_that_changes_nothing_is_not_repeated_even_with_a_timer_set():
    rig = Rig(lambda view: patching(view)._replace(wake_at=30))

    rig.reconciler.written(*rig.reconciler.run(0), config_map())

    assert (rig.reconciler.busy, rig.reconciler.next_wake) == (False, 30)


@pytest.mark.parametrize("failure", list(Failure))
def test_failed_writes_back_off_and_take_turns(failure):
    rig = Rig(lambda view: Plan([creation("b"), creation("c")]))
    now, tried = 0, []

    for _ in range(9):
        effects = rig.reconciler.run(now)
        tried.append((now, "".join(effect.manifest["metadata"]["name"] for effect in effects)))
        for effect in effects:
            rig.reconciler.failed(effect, failure, "no", now)
        assert rig.reconciler.run(now) == []
        now = rig.reconciler.next_wake

    assert tried == [(0, "bc"), (1, "b"), (3, "c"), (7, "b"), (15, "c"), (31, "b"), (63, "c"), (123, "b"), (183, "c")]


def test_a_conflict_is_tried_again_as_soon_as_the_newer_object_is_seen():
    rig = Rig(patching)
    rig.reconciler.failed(*rig.reconciler.run(0), Failure.CONFLICT, "modified", 0)
    assert rig.reconciler.run(0) == []

    rig.see(config_map(version=2))

    assert [patch.target.resource_version for patch in rig.reconciler.run(0)] == ["2"]


def test_an_awaited_object_of_any_kind_wakes_the_key_only_while_it_is_awaited():
    rig = Rig(lambda view: Plan(awaits=[] if view.store.of(SECRET) else [(SECRET, "default/s")]))
    secret = decode(SECRET, b'{"metadata": {"name": "s"}}')

    for _ in range(3):
        rig.reconciler.run(0)
        rig.see(secret)

    assert rig.calls == 2


def test_only_the_latest_timer_of_a_key_counts():
    rig = Rig(lambda view: Plan(wake_at=1000 - rig.calls if rig.calls % 2 else 2000 + rig.calls))

    for _ in range(200):
        rig.see(config_map())
        rig.reconciler.run(0)

    assert rig.reconciler.next_wake == 2200
