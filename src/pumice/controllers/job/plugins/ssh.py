"""Lets a Job's pods log in to each other."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator

from pumice.api import kinds
from pumice.api.job import PLUGIN_FLAGS, Task
from pumice.api.wire import Json
from pumice.controllers.entropy import Entropy, KeyPair
from pumice.controllers.job.plugins.base import Attachment, JobPlugin, all_containers, append, mount

_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")


class Ssh(JobPlugin):
    """The plugin that lets a Job's pods log in to each other."""

    def attachments(self) -> Iterator[Attachment]:
        yield Attachment(kinds.SECRET, f"{self.job}-ssh", self._secret, irreplaceable=self._given_key() is None)

    def edit(self, pod: Json, task: Task, index: int) -> None:
        name, path = f"{self.job}-ssh", self.flags["ssh-key-file-path"]
        # The files belong to root. Any other path is taken to be another user's home, who must be able to read them.
        mode = 0o600 if path == PLUGIN_FLAGS["ssh"]["ssh-key-file-path"] else 0o644
        items = [{"key": file, "path": f".ssh/{file}"} for file in _FILES]
        source = {"secretName": name, "items": items, "defaultMode": mode}
        append(pod["spec"], "volumes", {"name": name, "secret": source})
        mount(all_containers(pod), {"name": name, "mountPath": path, "subPath": ".ssh"})

    def _given_key(self) -> KeyPair | None:
        key = KeyPair(self.flags["ssh-private-key"], self.flags["ssh-public-key"])
        return key if all(key) else None

    def _secret(self, entropy: Entropy) -> Json:
        key = self._given_key() or entropy.ssh_key()
        config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n" + "".join(
            f"Host {host.partition('.')[0]}\n  HostName {host}\n  Port {self.flags['ssh-port']}\n"
            for task in self.tasks
            for host in self.hosts(task)
        )
        texts = zip(_FILES, (key.private, key.public, key.public, config), strict=True)
        return {"data": {file: b64encode(text.encode()).decode() for file, text in texts}}
