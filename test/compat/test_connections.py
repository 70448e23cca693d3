"""What the peers of a librdmacm program see as it ends, and what --verbose says of its calls."""

import pytest
from launcher import Fabric

FAMILIES = ["mlx5", "mlx4", "qedr"]


@pytest.fixture
def program(build):
    return build / "test/compat/cm_program"


@pytest.fixture(params=FAMILIES)
def fabric(build, tmp_path, request):
    with Fabric(build, tmp_path, "--dev", f"emu_{request.param}") as made:
        yield made


@pytest.fixture
def server(fabric, program):
    return fabric.start([program, "serve"]).until_it_says("listening on port")


@pytest.mark.parametrize("ending", ["connect_and_exit", "connect_and_destroy"])
def test_a_program_that_ends_tells_every_peer(fabric, program, server, ending):
    fabric.start([program, ending, "1500"]).output()
    server.until_it_says("RDMA_CM_EVENT_DISCONNECTED 1500.")


def test_a_client_that_was_killed_connects_again_at_its_first_try(fabric, program, server):
    first = fabric.start([program, "connect_and_wait", "3"])
    server.until_it_says("RDMA_CM_EVENT_ESTABLISHED 3.")
    first.process.kill()
    first.status()
    fabric.start([program, "connect_and_exit", "3"]).output()
    server.until_it_says("RDMA_CM_EVENT_DISCONNECTED 6.")


def test_an_id_hears_that_its_device_has_gone(build, tmp_path, program):
    with Fabric(build, tmp_path, "--dev", "emu_mlx5,crash=alloc_pd:6") as fabric:
        text = fabric.start([program, "lose_the_device"]).output()
    assert "RDMA_CM_EVENT_DEVICE_REMOVAL on 192.0.2.1:7000" in text


def test_verbose_names_a_refusal_a_wait_and_a_failed_call(build, tmp_path, program):
    with Fabric(build, tmp_path) as fabric:
        refused = fabric.start([program, "connect_and_exit"])
        assert refused.status() == 1
        assert "to 192.0.2.1:7000: reason 8: nobody listens on that port" in refused.text()
        fabric.start([program, "serve"]).until_it_says("rdma_get_cm_event: waiting for an event")
        second = fabric.start([program, "serve"])
        assert second.status() == 1
        assert "192.0.2.1 is not an address" in second.text()
