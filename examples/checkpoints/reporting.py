"""Tells pumice that a Job has just saved its work. It needs only the standard library."""

import json
import logging
import os
import ssl
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def report_checkpoint(job: str, account: Path = ACCOUNT) -> None:
    """A failure is only logged: the checkpoint is safe, and the scheduler merely overrates what an eviction loses."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    patch = {"metadata": {"annotations": {"scheduling.pumice/last-checkpoint": now}}}
    try:
        # The kubelet replaces the token as it expires, so it is read each time.
        token, namespace = ((account / name).read_text() for name in ("token", "namespace"))
        context = ssl.create_default_context(cafile=account / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' certificates lack optional extensions
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        server = HTTPSConnection(host, port, context=context, timeout=5)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        path = f"/apis/batch.volcano.sh/v1alpha1/namespaces/{namespace}/jobs/{job}"
        server.request("PATCH", path, json.dumps(patch), headers)
        if (response := server.getresponse()).status != 200:
            logging.warning("The checkpoint was not reported: %s %s", response.status, response.reason)
        server.close()
    except (OSError, HTTPException) as error:
        logging.warning("The checkpoint was not reported: %s", error)
