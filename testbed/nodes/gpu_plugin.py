"""A device plugin for fake GPUs. It runs on a node, under a Python that has grpcio.

Its argument is a JSON file of each GPU's health, by ID. A container is told its GPUs in NVIDIA_VISIBLE_DEVICES.
"""

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

_FOLDER = Path("/var/lib/kubelet/device-plugins")


def _field(number: int, value: str | bytes) -> bytes:
    """Of a protocol buffer. All here are strings or messages, short enough for a length of one byte."""
    content = value.encode() if isinstance(value, str) else value
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def _values(message: bytes) -> Iterator[bytes]:
    """Of a message that has one repeated field."""
    while message:
        end = 2 + message[1]
        yield message[2:end]
        message = message[end:]


def _list_and_watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    told = None
    while context.is_active():
        if (health := json.loads(Path(sys.argv[1]).read_text())) != told:
            yield b"".join(_field(1, _field(1, gpu) + _field(2, state)) for gpu, state in health.items())
            told = health
        time.sleep(0.1)


def _allocate(request: bytes, _: grpc.ServicerContext) -> bytes:
    lists = (b",".join(sorted(_values(container))) for container in _values(request))
    return b"".join(_field(1, _field(1, _field(1, "NVIDIA_VISIBLE_DEVICES") + _field(2, gpus))) for gpus in lists)


def main() -> None:
    while not (_FOLDER / "kubelet.sock").exists():  # a kubelet that starts removes the sockets that it finds
        time.sleep(0.1)
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(_list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{_FOLDER}/gpus.sock")
    server.start()
    register = grpc.insecure_channel(f"unix://{_FOLDER}/kubelet.sock").unary_unary("/v1beta1.Registration/Register")
    register(_field(1, "v1beta1") + _field(2, "gpus.sock") + _field(3, "nvidia.com/gpu"), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
