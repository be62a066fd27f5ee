"""The controllers against an API server with no webhook, behind a watch that lags, in a process that may be killed.

Writes land in any order, their outcomes come back in any order, and each kind's watch runs at its own pace. A seed
decides every order. Stand-ins admit PodGroups, start pods and clear away those that are deleted.
"""

from collections import Counter, defaultdict, deque
from random import Random

import msgspec

from pumice.api import kinds
from pumice.api.admission import Invalid
from pumice.api.decoding import decode
from pumice.api.effects import Create, Failure, Patch, RecordEvent
from pumice.api.job import Action
from pumice.api.pod import PodStatus
from pumice.api.store import Store
from pumice.controllers.job import command
from pumice.controllers.registry import standard_controllers
from pumice.sim.cluster.server import ApiServer, Removed, WriteError
from tests.support.controllers import Controllers

START = 1_767_225_600.0


def task(name="worker", replicas=2, *, pod=None, container=None, metadata=None, **fields):
    main = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "1"}}} | (container or {})
    template = {"spec": {"restartPolicy": "Never", "containers": [main]} | (pod or {})}
    if metadata:
        template["metadata"] = metadata
    return {"name": name, "replicas": replicas, "template": template} | fields


def _spelt(replicas, *, cpu, minute, storage, metadata=None, **container):
    containers = [{"name": "main", "image": "busybox", "resources": {"limits": {"cpu": cpu}}}]
    containers.append({"name": "logs", "image": "busybox"} | container)
    policies = [{"event": "PodFailed", "action": "RestartJob", "timeout": minute}]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}}
    return {
        "tasks": [task(replicas=replicas, pod={"containers": containers}, metadata=metadata, policies=policies)],
        "policies": policies,
        "runningEstimate": minute,
        "volumes": [{"mountPath": "/a", "volumeClaim": claim}],
    }


AS_WRITTEN = _spelt(2, cpu=1, minute="1m", storage="1024Mi", tty=False)
AS_GO_WRITES_IT = _spelt(3, cpu="1", minute="1m0s", storage="1Gi", metadata={"creationTimestamp": None}, resources={})
"""The same spec, scaled up by a client with Go's types."""


def job(*tasks, name="train", metadata=None, **spec):
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": "default"} | (metadata or {}),
        "spec": {"tasks": list(tasks) or [task()]} | spec,
    }


def on(event, action, **fields):
    return {"event": event, "action": action} | fields


class Cluster:
    def __init__(self, seed=0, *, killed_after=None, key_seed=0, controllers=standard_controllers):
        self.server = ApiServer(START, b"cluster")
        self.writes = []
        self.events = []
        self.made = Counter()  # by (kind, name)
        self.unschedulable = set()  # names of pods
        self.stuck = set()  # names of pods that do not finish terminating
        self.admits = True
        self.refusal = None  # for every new pod
        self._random = Random(seed)
        self._killed_after = killed_after
        self._key_seed = key_seed
        self._controllers = controllers
        self.restart()

    def restart(self):
        self.server.take_changes()
        self._store = Store()
        self.reconciler = Controllers(self._store, self._key_seed, self._controllers())
        self._watches, self._requests, self._replies = defaultdict(deque), [], []
        listed = [obj for kind in kinds.ALL for obj in self.server.store.of(kind).values()]
        self._random.shuffle(listed)
        for obj in listed:
            self._observe(obj)

    # What users and kubelets do. Each returns once nothing more happens.

    def add(self, manifest):
        self.server.create(decode(kinds.find(manifest["apiVersion"], manifest["kind"]), msgspec.json.encode(manifest)))
        return self.settle()

    def edit(self, **spec):
        document = self.job.json()
        document["spec"] |= spec
        edited = decode(kinds.JOB, msgspec.json.encode(document))
        self.server.update(edited, generation=edited.generation + 1)
        return self.settle()

    def end(self, *names, code=0):
        return self.report(*names, phase="Failed" if code else "Succeeded", ended=True, exit_code=code)

    def report(self, *names, **status):
        for name in names:
            self.server.update(self.pod(name), status=PodStatus(**status))
        return self.settle()

    def evict(self, *names):
        for name in names:
            self.server.remove(self.pod(name))
        return self.settle()

    def remove(self, kind, name):
        self.server.remove(self.get(kind, name))
        return self.settle()

    def command(self, action, uid):
        while patch := command(self.job, Action(action), uid, self.server.now):
            self.server.patch(patch.target, patch.patch, status=True, if_unchanged=True)
        return self.settle()

    def wait(self, seconds):
        until = self.server.now + seconds
        while (wake := self.reconciler.next_wake) is not None and wake <= until:
            self.server.now = max(wake, self.server.now)
            self.settle()
        self.server.now = until
        return self.settle()

    # What they see.

    def get(self, kind, name):
        return self.server.store.get(kind, f"default/{name}")

    def all(self, kind):
        return list(self.server.store.of(kind).values())

    def pod(self, name):
        return self.get(kinds.POD, f"train-{name}")

    @property
    def job(self):
        return self.get(kinds.JOB, "train")

    @property
    def status(self):
        return self.job.body.status

    @property
    def pods(self):
        return {pod.name.removeprefix("train-"): pod.status.phase for pod in self.all(kinds.POD)}

    @property
    def runs(self):
        """How often each pod was made."""
        return {name.removeprefix("train-"): count for (kind, name), count in self.made.items() if kind == "Pod"}

    def settle(self):
        for _ in range(100_000):
            for change in self.server.take_changes():
                self._watches[(change.last if isinstance(change, Removed) else change).kind].append(change)
            wake = self.reconciler.next_wake
            steps = [lambda watch=watch: self._observe(watch.popleft()) for watch in self._watches.values() if watch]
            steps += [self._write] * bool(self._requests) + [self._reply] * bool(self._replies) + self._platform()
            if self.reconciler.busy or (wake is not None and wake <= self.server.now):
                steps.append(lambda: self._requests.extend(self.reconciler.run(self.server.now)))
            if not steps:
                return self
            self._random.choice(steps)()
        raise AssertionError("the controller never comes to rest")

    def _platform(self):
        server, steps = self.server, []
        for group in self.all(kinds.POD_GROUP):
            if self.admits and not group.body.status.phase:
                steps.append(lambda group=group: server.patch(group, {"status": {"phase": "Inqueue"}}, status=True))
        for pod in self.all(kinds.POD):
            name = pod.name.removeprefix("train-")
            if pod.deleted is not None and not pod.status.ended:
                killed = PodStatus(phase="Failed", ended=True, exit_code=143)
                steps.append(lambda pod=pod, killed=killed: server.update(pod, status=killed))
            elif pod.deleted is not None and name not in self.stuck:
                steps.append(lambda pod=pod: server.remove(pod))
            elif pod.status.phase == "Pending" and name not in self.unschedulable:
                steps.append(lambda pod=pod: server.update(pod, status=PodStatus(phase="Running", ready=True)))
        return steps

    def _observe(self, change):
        if isinstance(change, Removed):
            self.reconciler.changed(self._store.remove(change.last.kind, change.last.key), None)
        else:
            self.reconciler.changed(self._store.put(change), change)

    def _take(self, items):
        return items.pop(self._random.randrange(len(items)))

    def _reply(self):
        self._take(self._replies)()

    def _write(self):
        effect = self._take(self._requests)
        if isinstance(effect, RecordEvent):
            self.events.append((effect.reason, effect.message))
            return
        self.writes.append(effect)
        try:
            result = self._apply(effect)
        except (WriteError, Invalid) as error:
            failure, message = getattr(error, "failure", Failure.REFUSED), str(error)
            assert not (isinstance(effect, Create) and failure is Failure.CONFLICT), f"made twice: {message}"
            self._replies.append(lambda: self.reconciler.failed(effect, failure, message, self.server.now))
        else:
            self._replies.append(lambda: self.reconciler.written(effect, result))
        if len(self.writes) == self._killed_after:
            self.restart()

    def _apply(self, effect):
        server = self.server
        if isinstance(effect, Create):
            if effect.kind is kinds.POD:
                if self.refusal:
                    raise WriteError(Failure.REFUSED, self.refusal)
                self._check_supports(effect.manifest)
            made = server.post(effect.kind, effect.manifest)
            self.made[made.kind.name, "" if made.kind is kinds.POD_GROUP else made.name] += 1
            return made
        if isinstance(effect, Patch):
            return server.patch(effect.target, effect.patch, status=effect.status, if_unchanged=effect.if_unchanged)
        target = server.current(effect.target)
        if target.kind is not kinds.POD:
            server.remove(target)
        elif target.deleted is None:
            server.update(target, deleted=server.now)
        return None

    def _check_supports(self, pod):
        group = self.get(kinds.POD_GROUP, pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"])
        assert group.body.status.phase, "a pod came before its PodGroup was admitted"
        for volume in pod["spec"].get("volumes", ()):
            for source, kind, field in (
                ("secret", kinds.SECRET, "secretName"),
                ("configMap", kinds.CONFIG_MAP, "name"),
                ("persistentVolumeClaim", kinds.PERSISTENT_VOLUME_CLAIM, "claimName"),
            ):
                assert source not in volume or self.get(kind, volume[source][field]), f"a pod came before its {source}"


def running(*tasks, **spec):
    return Cluster().add(job(*tasks, **spec))
