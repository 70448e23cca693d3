import json
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent.parent / "compat"))
from launcher import Fabric  # noqa: E402


class OperatedFabric(Fabric):
    def __init__(self, build, folder):
        super().__init__(build, folder)
        self.path = folder / "fabric"
        self.launcher[self.launcher.index("--fabric") + 1] = self.path
        self.tool = [build / "apps/fabric/rdmadev-fabric", "--fabric", self.path]

    def operate(self, words):
        return json.loads(subprocess.check_output([*self.tool, "--json", *words.split()]))

    def count(self, member, counter):
        return sum(row[counter] for row in self.operate("stats") if row["member"] == member)

    def await_more(self, run, member, counter, amount=1):
        before = self.count(member, counter)
        run.until(lambda: self.count(member, counter) >= before + amount)


@pytest.fixture
def fabric(build, tmp_path):
    with OperatedFabric(build, tmp_path) as made:
        yield made
