"""What a program finds when it has just opened the device."""

import subprocess

import pytest
from launcher import Fabric

pytestmark = pytest.mark.plain_build

AWAIT_EVENT = """
    #include <infiniband/verbs.h>
    #include <poll.h>
    int main(void) {
      struct ibv_context *context = ibv_open_device(*ibv_get_device_list(0));
      return poll(&(struct pollfd){context->async_fd, POLLIN}, 1, 30);
    }"""

PRINT_DEPTH = """
    #include <infiniband/verbs.h>
    #include <stdio.h>
    #include <stdlib.h>
    int main(int count, char **words) {
      struct ibv_context *context = ibv_open_device(*ibv_get_device_list(0));
      struct ibv_cq *cq = ibv_create_cq(context, 1, 0, 0, 0);
      struct ibv_qp_init_attr attr = {
          .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
          .cap = {atoi(words[1]), 1, atoi(words[2]), 1, atoi(words[3])}};
      if (!ibv_create_qp(ibv_alloc_pd(context), &attr)) return 1;
      printf("depth %u.", attr.cap.max_send_wr);
    }"""


def compiled(source, folder):
    subprocess.run(["cc", "-x", "c", "-", "-o", folder / "program", "-libverbs"], check=True,
                   text=True, input=source)
    return folder / "program"


@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_no_event_is_left_from_bringing_the_port_up(build, tmp_path, family):
    """Such an event would race with the opening, so there are many tries."""
    script = f"for try in $(seq 15); do {compiled(AWAIT_EVENT, tmp_path)}; done"
    with Fabric(build, tmp_path, "--dev", f"emu_{family}") as fabric:
        assert fabric.start(["sh", "-ec", script]).status() == 0


@pytest.mark.parametrize("requests, elements, inline, depth", [
    (10, 1, 0, 16), (128, 1, 0, 128), (300, 4, 60, 512), (128, 1, 220, 146), (100, 5, 0, 102)])
def test_a_send_queue_is_as_deep_as_libmlx5s(build, tmp_path, requests, elements, inline, depth):
    words = [compiled(PRINT_DEPTH, tmp_path), *map(str, (requests, elements, inline))]
    with Fabric(build, tmp_path) as fabric:
        assert f"depth {depth}." in fabric.start(words).output()
