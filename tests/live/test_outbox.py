import asyncio

from pumice.api.effects import Bind, Delete, Evict, MarkWaiting, Nominate, RecordEvent
from pumice.live.writing.outbox import Outbox
from pumice.live.writing.writer import Again, Done
from tests.support.driver import decoded
from tests.support.manifests import pod


def named(name):
    manifest = pod(name)
    manifest["metadata"]["uid"] = name
    return decoded(manifest)


def sent(effects, *, answer=lambda write: Done(), prepare=lambda outbox: None, until=None):
    """The effects in the order in which they ended."""
    ended = []

    async def attempt(write):
        await asyncio.sleep(0)
        return answer(write)

    async def send():
        outbox = Outbox(attempt, lambda effect, _: ended.append(effect))
        outbox.actions.patience = outbox.status.patience = outbox.events.patience = 3600
        prepare(outbox)
        for effect in effects:
            outbox.add(effect)
        outbox.send()
        async with asyncio.timeout(60):
            while any(lane.unfinished for lane in outbox.lanes) and not (until and until in ended):
                await asyncio.sleep(0.001)
        await outbox.close(0)

    asyncio.run(send())
    return ended


def test_bindings_go_first_and_events_last():
    event, mark, action = RecordEvent(named("a"), "R", ""), MarkWaiting(named("b"), "R", ""), Delete(named("c"))
    binds = [Bind(named(f"p{index}"), "n1") for index in range(200)]

    assert sent([event, mark, action, *binds]) == [*binds, action, mark, event]


def test_only_the_last_word_on_a_pod_is_sent():
    waiting, bound = named("waiting"), named("bound")
    last, bind = MarkWaiting(waiting, "R", "new"), Bind(bound, "n1")

    assert sent([MarkWaiting(waiting, "R", "old"), MarkWaiting(bound, "R", "old"), last, bind]) == [
        bind,
        last,
    ]


def test_only_the_last_nomination_of_a_pod_is_sent():
    cleared = Nominate(named("a"), "")

    assert sent([Nominate(named("a"), "n1"), cleared]) == [cleared]


def test_a_stop_finishes_bindings_and_evictions_alone():
    bind, evictions = Bind(named("a"), "n1"), [Evict(named(f"v{index}"), "n1", "Preempted") for index in range(40)]
    ended = []

    async def attempt(_):
        await asyncio.sleep(0)
        return Done()

    async def stop_at_once():
        outbox = Outbox(attempt, lambda effect, _: ended.append(effect))
        for effect in (bind, Delete(named("b")), *evictions):
            outbox.add(effect)
        outbox.send()
        return await outbox.close(60)

    assert asyncio.run(stop_at_once())
    assert ended == [bind, *evictions]


def test_a_binding_that_keeps_failing_holds_nothing_up():
    stuck, mark = Bind(named("a"), "n1"), MarkWaiting(named("b"), "R", "")

    assert sent([stuck, mark], answer=lambda w: Again(3600, "") if w.effect is stuck else Done(), until=mark) == [mark]


def test_status_is_not_starved_by_bindings_that_never_end():
    mark, outboxes = MarkWaiting(named("b"), "R", ""), []

    def prepare(outbox):
        outbox.status.patience = 0.01
        outboxes.append(outbox)

    def another_binding(_):
        outboxes[0].add(Bind(named("more"), "n1"))
        return Done()

    assert mark in sent([Bind(named("a"), "n1"), mark], answer=another_binding, prepare=prepare, until=mark)
