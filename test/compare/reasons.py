"""Holds the differences between two drivers' logs against the list of their reasons."""

import re
import tomllib
from pathlib import Path

from device_log import differences


def reasons_of(family):
    return tomllib.loads((Path(__file__).parent / f"differences-{family}.toml").read_text())[
        "difference"]


def explains(known, difference):
    parts = zip(("step", "request", "field", "linux", "ours"), difference)
    return all(re.fullmatch(known.get(name, ".*"), text) for name, text in parts)


def unexplained(family, linux, ours):
    reasons = reasons_of(family)
    return sorted(difference for difference in differences(linux, ours)
                  if not any(explains(known, difference) for known in reasons))


def needless(family, pairs):
    found = [difference for pair in pairs for difference in differences(*pair)]
    return [known["reason"] for known in reasons_of(family)
            if not known.get("by_chance")
            and not any(explains(known, difference) for difference in found)]
