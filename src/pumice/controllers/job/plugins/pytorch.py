"""Sets up PyTorch's rendezvous."""

from __future__ import annotations

from pumice.api.job import Task
from pumice.api.wire import Json
from pumice.controllers.job.plugins.base import JobPlugin, append, open_port, set_variables

# The host, the port and the seconds to wait come as arguments, so that the shell never reads them as code.
_WAIT_FOR_MASTER = """\
deadline=$(($(date +%s) + $3))
until nc -z -w 2 "$1" "$2"; do
  if [ "$(date +%s)" -ge "$deadline" ]; then
    echo "$1:$2 did not answer in $3 seconds" >&2
    exit 1
  fi
  sleep 2
done
"""


class PyTorch(JobPlugin):
    """The plugin that sets PyTorch's variables for distributed training."""

    def edit(self, pod: Json, task: Task, index: int) -> None:
        master, worker, port = self.flags["master"], self.flags["worker"], self.flags["port"]
        if master not in self.tasks:
            return
        containers, address = pod["spec"]["containers"], self.host(master, 0)
        open_port(containers, "pytorchjob-port", port)
        size = sum(map(self.replicas, {master, worker}))
        set_variables(containers, MASTER_ADDR=address, MASTER_PORT=port, WORLD_SIZE=size)
        if task.name == master:
            set_variables(containers, RANK=0)
        elif task.name == worker:
            set_variables(containers, RANK=index + 1)
            if self.flags["wait-master-enabled"]:
                arguments = [address, str(port), str(self.flags["wait-master-timeout"])]
                waiter = {"name": "wait-for-master", "image": self.flags["wait-master-image"]}
                command = ["sh", "-c", _WAIT_FOR_MASTER, "wait-for-master", *arguments]
                append(pod["spec"], "initContainers", waiter | {"command": command})
