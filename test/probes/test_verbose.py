"""--verbose explains each verb that fails, each failed completion, and waits that may not end."""

import errno
import re
import subprocess

import pytest

import judge

pytestmark = pytest.mark.plain_build

FAILURE = re.compile(rf"\b({'|'.join(errno.errorcode.values())}|EOPNOTSUPP|\w+(?<!FLUSH)_ERR)\b")
# These only say that a wait has brought nothing, or verbs.h gives them without calling the library.
NEED_NO_WORDS = re.compile(
    r"without blocking|start when empty|third: ENOENT|EINTR|device\.list_and_open: unknown bit"
    r"|type_1: another PD's region")


def transcript(pattern):
    return subprocess.run(**judge.command_for_ours("mlx5", pattern), stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, check=True).stdout


def test_each_failure_that_a_probe_meets_is_explained():
    failures, silent, said = 0, [], ""
    for line in transcript(r"^(?!cm\.|umad\.|names\.)").splitlines():
        if not line.startswith("answer\t"):
            said += line + "\n"
            continue
        _, probe, question, text = line.split("\t")
        answer = f"{probe}: {question}: {text}"
        if FAILURE.search(text) and not NEED_NO_WORDS.search(answer):
            failures += 1
            if not re.search(r"^rdmadev: _?ibv_\w+", said, re.MULTILINE):
                silent.append(answer)
        said = ""
    assert not silent, "\n".join(silent)
    assert failures > 300


@pytest.mark.parametrize("probe, words", [
    ("qp.masks_rc", r"ibv_modify_qp on QP 0x\w+: .* needs IBV_QP_PORT and IBV_QP_PKEY_INDEX"),
    ("rc.silent_peer", r"ibv_poll_cq: Request 1 on QP \d+ failed: "),
    ("channel.destroying_a_cq",
     r"ibv_destroy_cq on handle 0x\w+: waiting until the program acknowledges 1 event"),
    ("channel.wait_before_arming", r"ibv_get_cq_event on descriptor 0x\w+: .* no CQ .* armed"),
    ("rc.very_late_receive",
     r"ibv_post_send on QP 0x\w+: .* rnr_retry 7 .* QP 0x\w+ at ::ffff:192.0.2.1 has a receive")])
def test_the_call_and_its_object_are_named(probe, words):
    assert re.search(words, transcript(f"^{probe}$"))
