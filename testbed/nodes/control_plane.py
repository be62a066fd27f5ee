"""A control plane for real nodes: on their network, with every controller, kube-scheduler and cluster DNS."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from testbed.binaries import binary
from testbed.control_plane import SERVICE_RANGE, ControlPlane
from testbed.nodes import network, packages

NOT_READY_AFTER_SECONDS = 15  # by default 50, which each test of a lost node would have to wait


class FullControlPlane(ControlPlane):
    """Its address is the bridge's, so the network must be there first."""

    address = network.BRIDGE_ADDRESS
    _node_flags = ("--kubelet-preferred-address-types=InternalIP",)

    def start_api_server(self) -> None:
        if not self.certificate.exists():
            _write_certificate(self.certificate, self.address, str(ip_network(SERVICE_RANGE)[1]))
        super().start_api_server()

    def start_the_rest(self) -> None:
        self.spawn(
            binary("kube-scheduler"), f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        )
        zone = f"kubernetes cluster.local in-addr.arpa {{\n kubeconfig {self.kubeconfig} testbed\n ttl 0\n }}"
        (self.folder / "Corefile").write_text(f".:53 {{\n bind {self.address}\n {zone}\n}}\n")
        self.spawn(packages.tool("coredns"))
        self.start_controller_manager(
            "*",
            f"--root-ca-file={self.certificate}",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=flex",
            f"--node-monitor-grace-period={NOT_READY_AFTER_SECONDS}s",
            "--node-monitor-period=1s",
            "--node-eviction-rate=10",
        )


def _write_certificate(path: Path, *addresses: str) -> None:
    """It is its own authority. The one that the API server would make fails Python 3.13's strict checks."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=testbed"),
        datetime.now(UTC),
    )
    day, no = timedelta(days=1), False
    usage = x509.KeyUsage(True, no, no, no, no, key_cert_sign=True, crl_sign=no, encipher_only=no, decipher_only=no)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(x509.IPAddress(ip_address(it)) for it in addresses), critical=False)
        .sign(key, SHA256())
    )
    path.parent.mkdir()
    path.write_bytes(certificate.public_bytes(Encoding.PEM))
    path.with_suffix(".key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
