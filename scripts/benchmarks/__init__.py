"""The parts of scripts/bench."""

import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent.parent
BUILD = Path(os.environ.get("RDMADEV_BUILD", REPOSITORY / "build")).resolve()
os.environ.setdefault("RDMADEV_FIRMWARE", str(BUILD / "firmware"))
PERF = BUILD / "apps/perf/rdmadev-perf"


class BenchError(Exception):
    pass


def output_of(*words: object, folder: Path | None = None, given: str = "",
              seconds: int = 600) -> str:
    command = [str(word) for word in words]
    try:
        result = subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True,
                                timeout=seconds, check=False)
    except FileNotFoundError:
        raise BenchError(f"{command[0]} is missing; run scripts/build, and "
                         "scripts/install-packages test bench") from None
    except subprocess.TimeoutExpired:
        raise BenchError(f"{' '.join(command)} did not end in {seconds} s") from None
    if result.returncode != 0:
        raise BenchError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def conda_forge(name: str, *packages: str) -> Path:
    """A folder of the build in which those packages are installed."""
    prefix = BUILD / name
    if not (prefix / "conda-meta/history").exists():
        output_of("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
                  "--override-channels", "--channel", "conda-forge", *packages)
    return prefix
