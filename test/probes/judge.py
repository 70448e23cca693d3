"""Runs the probes on Linux in the guest and on our libraries, and compares their answers.

Each difference must match an entry of differences-*.toml, and each entry must match a difference.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tomllib
import uuid
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
BUILD = Path(os.environ.get("RDMADEV_BUILD", REPOSITORY / "build")).resolve()
PROBES = BUILD / "test/probes/probes"
# How long a probe waits for what should happen. Soft-RoCE answers within the guest's own time.
PATIENCE_MS = {"soft-roce": 1000}
USUAL_PATIENCE_MS = 5000

# Linux's devices, by the boot that has them.
BOOTS = {"ethernet": {"linux-mlx5": "mlx5:kernel", "soft-roce": "rxe"},
         "infiniband": {"linux-mlx5-ib": "mlx5-ib:kernel"}}
OURS = {"mlx5": "emu_mlx5", "mlx4": "emu_mlx4", "qedr": "emu_qedr",
        "mlx5-ib": "emu_mlx5,link=ib,lid=1"}
# Each comparison's device of Linux's, and ours.
COMPARISONS = {"mlx5": ("linux-mlx5", "mlx5"), "mlx4": ("linux-mlx5", "mlx4"),
               "qedr": ("linux-mlx5", "qedr"), "mlx5-ib": ("linux-mlx5-ib", "mlx5-ib"),
               "soft-roce": ("soft-roce", "mlx5")}
NO_ANSWER = "(no answer)"


@dataclass(frozen=True, order=True)
class Difference:
    on: str  # the comparison
    probe: str
    question: str
    linux: str
    ours: str

    def __str__(self):
        return (f"[{self.on}] {self.probe}: {self.question}: "
                f"Linux '{self.linux}', ours '{self.ours}'")


def parse(output):
    """Gives each probe's answers, by question."""
    probes = {}
    for line in output.splitlines():
        if line.startswith("answer\t"):
            _, probe, question, text = line.split("\t")
            answers = probes.setdefault(probe, {})
            assert question not in answers, f"{probe} asks '{question}' twice"
            answers[question] = text
    return probes


def ask_linux(boot, pattern, folder):
    """Leaves each device's answers in a file of the folder, after any that it has."""
    devices = BOOTS[boot]
    script = "; ".join(
        shlex.join([str(PROBES)]) + f" $HCA{index}_IBDEV "
        + shlex.join([str(PATIENCE_MS.get(name, USUAL_PATIENCE_MS)), pattern])
        + f" >{name}.new 2>{name}.log" for index, name in enumerate(devices))
    subprocess.run([REPOSITORY / "scripts/guest", *(f"--hca={hca}" for hca in devices.values()),
                    "--share", folder, "--kernel-log", folder / f"{boot}.kernel.log",
                    "--timeout=1500", "--", "sh", "-ec", script], cwd=folder, check=True)
    for name in devices:
        kept = folder / f"{name}.txt"
        others = [line for line in (kept.read_text() if kept.exists() else "").splitlines(True)
                  if line.startswith("answer\t") and not re.search(pattern, line.split("\t")[1])]
        kept.write_text("".join(others) + (folder / f"{name}.new").read_text())


def command_for_ours(name, pattern):
    """Gives arguments for subprocess.run."""
    return {"args": [BUILD / "apps/run/rdmadev-run", "--verbose", "--dev", OURS[name],
                     "--fabric", uuid.uuid4().hex, "--",
                     PROBES, "rdmadev0", str(USUAL_PATIENCE_MS), pattern],
            "env": {"RDMADEV_FIRMWARE": str(BUILD / "firmware"), **os.environ}}


def ask_ours(name, pattern, folder):
    with (folder / f"{name}.txt").open("w") as output, (folder / f"{name}.log").open("w") as log:
        subprocess.run(**command_for_ours(name, pattern), stdout=output, stderr=log, check=True)


def answers_of(name, pattern, folder):
    probes = parse((folder / f"{name}.txt").read_text())
    return {probe: answers for probe, answers in probes.items() if re.search(pattern, probe)}


def compare(on, linux, ours):
    found = []
    for probe in linux.keys() | ours.keys():
        left, right = linux.get(probe, {}), ours.get(probe, {})
        # Of a probe that one side has cut short, the questions that it never reached say no more.
        same_end = left.get("end") == right.get("end")
        questions = left.keys() | right.keys() if same_end else left.keys() & right.keys() | {"end"}
        found += [Difference(on, probe, question, left.get(question, NO_ANSWER),
                             right.get(question, NO_ANSWER))
                  for question in questions if left.get(question) != right.get(question)]
    return sorted(found)


def differences(on, pattern, folder):
    found = compare(on, *(answers_of(name, pattern, folder) for name in COMPARISONS[on]))
    if on != "soft-roce":
        return found
    # Linux's mlx5 driver runs on our emulated card, and so shares its mistakes. Soft-RoCE is the
    # second opinion on what the two agree about.
    reported = {(each.probe, each.question) for each in differences("mlx5", pattern, folder)}
    return [each for each in found if (each.probe, each.question) not in reported]


def reasons():
    return [entry for path in sorted(HERE.glob("differences-*.toml"))
            for entry in tomllib.loads(path.read_text()).get("difference", [])]


def explains(entry, difference):
    return all(re.fullmatch(entry.get(name, ".*"), text) for name, text in vars(difference).items())


def unexplained(found):
    entries = reasons()
    return [each for each in found if not any(explains(entry, each) for entry in entries)]


def stale(found):
    return [entry for entry in reasons() if not any(explains(entry, each) for each in found)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".", help="run the probes whose names match")
    parser.add_argument("--on", action="append", choices=COMPARISONS,
                        help="make only this comparison")
    parser.add_argument("--kept", action="store_true",
                        help="boot no guest: use the answers that Linux gave earlier")
    options = parser.parse_args()
    chosen = options.on or list(COMPARISONS)
    folder = BUILD / "probe-answers"
    folder.mkdir(exist_ok=True)
    devices = {name for on in chosen for name in COMPARISONS[on]}
    for boot, linux_devices in BOOTS.items():
        if not options.kept and devices & linux_devices.keys():
            ask_linux(boot, options.pattern, folder)
    for name in devices & OURS.keys():
        ask_ours(name, options.pattern, folder)
    found = [each for on in chosen for each in differences(on, options.pattern, folder)]
    problems = [str(each) for each in unexplained(found)]
    if options.pattern == "." and not options.on:
        problems += [f"stale: {entry}" for entry in stale(found)]
    print(*problems, f"{len(found)} differences, {len(problems)} problems; see {folder}", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
