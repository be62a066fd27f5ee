"""A real Prometheus on loopback, which scrapes stand-ins for node_exporter."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from testbed.binaries import binary
from testbed.control_plane import free_ports

_MEMORY_BYTES = 2**34


@contextmanager
def prometheus(loads: Mapping[str, tuple[float, float]]) -> Iterator[str]:
    """Its URL. `loads` has the cpu and memory load of each node; one that is taken out stops answering."""
    booted = time.time() - 3600

    class Exporter(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if (load := loads.get(self.path.removeprefix("/"))) is None:
                self.send_error(503)
                return
            now = time.time()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                f'node_cpu_seconds_total{{cpu="0",mode="idle"}} {(now - booted) * (1 - load[0])}\n'
                f"node_time_seconds {now}\n"
                f"node_memory_MemTotal_bytes {_MEMORY_BYTES}\n"
                f"node_memory_MemAvailable_bytes {_MEMORY_BYTES * (1 - load[1])}\n".encode()
            )

        def log_message(self, *_: object, **__: object) -> None:
            """Silent."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Exporter) as exporters, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=exporters.serve_forever, daemon=True).start()
        target = f"127.0.0.1:{exporters.server_port}"
        nodes = [{"targets": [target], "labels": {"instance": name, "__metrics_path__": f"/{name}"}} for name in loads]
        scraping = {"job_name": "nodes", "scrape_interval": "1s", "static_configs": nodes}
        Path(folder, "prometheus.yml").write_text(json.dumps({"scrape_configs": [scraping]}))
        address = f"127.0.0.1:{free_ports(1)[0]}"
        server = subprocess.Popen(
            [binary("prometheus"), f"--web.listen-address={address}", "--log.level=warn"], cwd=folder
        )
        try:
            yield f"http://{address}"
        finally:
            server.kill()
            server.wait()
            exporters.shutdown()
