"""A recording of changes that a test makes up, with no cluster."""

from itertools import count

from pumice.api.formats import line_of
from pumice.api.times import format_time
from pumice.live.recording.recording import Recording
from pumice.live.recording.redaction import Redactor
from pumice.sim.cluster.patches import merged
from tests.support.cli import run
from tests.support.driver import START, decoded

RUNNING = {"spec": {"nodeName": "n1"}, "status": {"phase": "Running"}}
DONE = {"status": {"phase": "Succeeded"}}


class Tape:
    """Times are seconds from the start."""

    def __init__(self, *manifests, write=None):
        self.lines, self.objects, self.uids = [], {}, count(1)
        self.recording = Recording(Redactor(), write or (lambda each: self.lines.append(line_of(each))), START)
        self.recording.begin([self._stamped(each, -100) for each in manifests])

    def _stamped(self, given, at):
        stamps = {"uid": f"{next(self.uids):08}-0000-0000-0000-000000000000"}
        given["metadata"] |= stamps | {"creationTimestamp": format_time(START + at)}
        self.objects[given["metadata"]["name"]] = given
        return decoded(given)

    def create(self, at, *manifests, late=0):
        for each in manifests:
            self.recording.changed(None, self._stamped(each, at), START + at + late, after_gap=bool(late))

    def patch(self, at, name, *patches):
        for patch in patches:
            old, self.objects[name] = self.objects[name], merged(self.objects[name], patch)
            self.recording.changed(decoded(old), decoded(self.objects[name]), START + at)

    def delete(self, at, *names):
        for name in names:
            self.recording.changed(decoded(self.objects.pop(name)), None, START + at)

    def play(self, *more, flags=()):
        done = run("simulate", "-f", "-", "-o", "json", *flags, objects=more or None, stdin=b"\n".join(self.lines))
        assert not done.stderr
        return [(each["time"], each["type"], each["name"]) for each in done.json()["events"]]


def owned_by(owner, owned):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    owned["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return owned
