"""rdmadev-testpmd's prompt, in a terminal."""

import subprocess
import time

import pytest


class Terminal:
    def __init__(self, socket, environment):
        self.socket = socket
        self.environment = environment

    def tmux(self, *words):
        return subprocess.run(["tmux", "-f", "/dev/null", "-S", self.socket, *words], check=True,
                              env=self.environment, capture_output=True, text=True).stdout

    def type(self, *keys, until):
        self.tmux("send-keys", *keys)
        deadline = time.monotonic() + 60
        while until not in (screen := self.tmux("capture-pane", "-p").rstrip() + "$"):
            assert time.monotonic() < deadline, screen
            time.sleep(0.02)


@pytest.fixture
def terminal(pmd, tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("tty") / "socket", pmd.environment)
    terminal.tmux("new-session", "-d", "-x", "120", "-y", "100", "sh", "-c",
                  '"$0" -i; echo "status $?"; stty -a; read -r line', pmd.program)
    yield terminal
    terminal.tmux("kill-server")


def test_completion_history_help_and_mistakes(terminal):
    terminal.type(until="testpmd>$")
    terminal.type("cr", "Tab", "p", "Tab", "0", "Enter", until="pd0: on device 0\ntestpmd>$")
    terminal.type("Up", "Enter", until="pd1: on device 0\ntestpmd>$")
    terminal.type("destroy p", "Tab", "Tab", until="pd0  pd1\ntestpmd> destroy pd$")
    terminal.type("C-c", "set fwd ?", until="What each message is\ntestpmd> set fwd$")
    terminal.type("wrong", "Enter", until='not "wrong"\ntestpmd>$')
    terminal.type("start", "Enter", until="lcore 0 runs the commands")
    terminal.type("quit", "Enter", until="The data arrived intact.\nstatus 0")
    terminal.type(until="isig icanon iexten echo ")
