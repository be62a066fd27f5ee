"""An extender on loopback, which notes what it is asked."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def offered(request):
    return request["NodeNames"] or [each["metadata"]["name"] for each in request["Nodes"]["items"]]


def keeping(request, *names):
    """The answer to `filter` that lets only these nodes through."""
    failed = {name: "not here" for name in offered(request) if name not in names}
    if request["NodeNames"] is not None:
        return {"NodeNames": [name for name in request["NodeNames"] if name in names], "FailedNodes": failed}
    items = [each for each in request["Nodes"]["items"] if each["metadata"]["name"] in names]
    return {"nodes": {"items": items}, "failedNodes": failed}


def proposed(request):
    """The victims' UIDs, by node."""
    by_node = request["NodeNameToMetaVictims"] or request["NodeNameToVictims"]
    return {name: [pod.get("UID") or pod["metadata"]["uid"] for pod in each["Pods"]] for name, each in by_node.items()}


def choosing(victims):
    """The answer to `preempt`."""
    return {"NodeNameToMetaVictims": {name: {"Pods": [{"UID": uid} for uid in uids]} for name, uids in victims.items()}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        verb, request = self.path.rpartition("/")[2], json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((verb, request))
        answer = self.server.verbs[verb](request)
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        with suppress(OSError):  # the caller may have given up
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def extender(tls=None, **verbs):
    """Each verb is a function from a request to JSON, bytes or a status. `config` is its entry in `extenders`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.verbs, server.requests = verbs, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/scheduler"
        server.config = {"urlPrefix": server.url, "weight": 1} | {f"{verb}Verb": verb for verb in verbs}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
