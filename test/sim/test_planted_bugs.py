"""The simulation catches each of these bugs, planted one at a time in a copy of the tree."""

import os
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.long

# The file, its text, the bug, and what the simulation must say.
BUGS = {
    "a duplicate SEND is delivered again": (
        "lib/emu/engine/responder.cpp", "  if (kind == Kind::send || kind == Kind::write) {",
        "  if (kind == Kind::send && request.traits.first && request.traits.last &&\n"
        "      psn + 1 == expected_psn_) {\n    execute(request);\n"
        "    expected_psn_ = psn + 1;\n  }\n"
        "  if (kind == Kind::send || kind == Kind::write) {", "message|failed"),
    "a stream's later packets skip the ICRC": (
        "lib/emu/engine/engine_input.cpp", "!qp->is_receiving() || !packet.icrc_is_right()",
        "!qp->is_receiving()",
        "not what was sent|does not show|is lost"),
    "an ACK passes a READ whose response was lost": (
        "lib/emu/engine/requester_responses.cpp", "  if (awaiting_data_ != 0 && psn",
        "  if (awaiting_data_ > 100 && psn", "does not show|fetched|response"),
    "a flush leaves out unsignalled requests": (
        "lib/emu/engine/requester.cpp", "request.signalled || status != Status::success",
        # One that is left out before the first error seems to have succeeded.
        "request.signalled", "never completed|has not arrived|does not show|fetched"),
    "RMPP takes segments in the order of their arrival": (
        "lib/mad/rmpp_receiver.cpp", "if (segment == buffers.size() + 1) [[likely]]",
        "if (segment > buffers.size()) [[likely]]", "transfer .* is not what was sent"),
    "a connection request is never repeated or given up": (
        "lib/cm/protocol.cpp",
        "    schedule(connection, now + capped_time(connection.response_timeout));\n"
        "    send(connection, connection.last_sent);", "    schedule(connection, never);",
        "does not resume"),
}


@pytest.fixture(scope="module")
def tree(repository, build):
    folder = build / "planted"
    names = subprocess.run(["git", "ls-files", "-z"], cwd=repository, capture_output=True,
                           text=True, check=True).stdout.split("\0")[:-1]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(repository / name, folder / name)
    return folder


@pytest.mark.parametrize("bug", BUGS)
def test_it_is_caught(tree, bug):
    name, right, wrong, complaint = BUGS[bug]
    path = tree / name
    text = path.read_text()
    assert text.count(right) == 1
    path.write_text(text.replace(right, wrong))
    try:
        subprocess.run([tree / "scripts/build", "test/sim/test_sim"], check=True,
                       env=os.environ | {"RDMADEV_BUILD": str(tree / "build")})
    finally:
        path.write_text(text)
    result = subprocess.run([tree / "build/test/sim/test_sim", "--gtest_filter=Seeds.Keep*"],
                            env=os.environ | {"RDMADEV_SEEDS": "400"}, capture_output=True,
                            text=True, check=False)
    print(result.stderr)
    assert re.search(rf"FAILED at .*({complaint}).*\nReplay it with", result.stderr)
