import pytest

from testbed.control_plane import free_ports


@pytest.fixture
def port():
    return free_ports(1)[0]
