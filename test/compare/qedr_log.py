"""Reads the emulated FastLinQ's log, from probe to unload, so that two drivers can be compared."""

import re
from collections import Counter, defaultdict

from device_log import fields_of

# What starts each step outside the scenario.
MILESTONES = {"mfw load_req": "load", "ramrod pf_start": "start", "mfw unload_req": "unload"}
REGISTER_STEPS = {"probe": "probe", "load": "load", "end": "unload", "unload": "unload"}
# Each driver picks these for itself, so they only have to be there.
OWN_CHOICE = re.compile(r".*(_addr|_base)|va|(src|dst)_gid|dst_qp_id|.*\.mac_lsb")
# Numbers of objects, of which 0 is as good as any, and what follows from the physical pages.
NUMBERS = re.compile(r"cid|itid|key|pd(_id)?|dpi|srq_idx|toggle_bit|code|cq_cid|.*handle.*"
                     r"|page_size_log")
# Before its first step the scenario makes a QP to mark steps with. On Linux it also registers
# memory once, and the kernel makes a CQ for QP1.
PREPARATION = re.compile(r"ramrod \w+_(qp|cq|mr)")
# Registers that hold host addresses: the ILT, the status blocks', and the overlays'.
ILT = range(0x260000, 0x260000 + 8 * 11000)
ILT_VALID = 1 << 20
ADDRESSES = [range(0x1c8000, 0x1c8000 + 8 * 368),
             *(range(start, start + 8) for start in (0x1764398, 0x186a5a0, 0x196bde8, 0x1465fd8,
                                                     0x1567100, 0x166af20))]
# The producers and consumers of rings, which go with the traffic.
FAST_PATH = 0x1c00000


def writes_in(line):
    """(address, the function that the window acts as, value)"""
    line, _, pretence = line.partition(" as ")
    _, start, *words = line.split()
    address = int(start, 16)
    for word in words:
        value, _, count = word.partition("*")
        for _ in range(int(count or 1)):
            yield address, pretence, value
            address += 4


def without_address(address, value):
    if address in ILT:
        return "-" if address % 8 == 0 else "valid" if int(value, 16) & ILT_VALID else "0"
    if any(address in block for block in ADDRESSES):
        return "-" if address % 8 else "set" if value != "0" else "0"
    return value


class Log:
    def __init__(self, text, output):
        """The output is the scenario's."""
        self.records = defaultdict(dict)  # as in device_log.Reader.read
        self.order = []  # of the writes that load the firmware
        lines = text.splitlines()
        assert not [line for line in lines if line.startswith("refused")]
        marker = [line for line in lines if line.startswith("ramrod query_qp")][-1].split()[2]
        steps = iter(re.findall(r"^step (\S+)", output, re.M))
        step = "probe"
        seen = Counter()
        for line in lines:
            request = " ".join(line.split(maxsplit=2)[:2])
            step = MILESTONES.get(request, step)
            if request.startswith(("write", "copy")):
                self.add_writes(step, line)
            elif request == "ramrod query_qp":
                step = next(steps) if line.split()[2] == marker else step
            elif step != "start" or not PREPARATION.fullmatch(request):
                fields = fields_of(line.partition(" ->")[0])
                if request.endswith("_qp"):
                    request += " requester" if int(fields["cid"], 16) % 2 else " responder"
                elif "resource" in request:
                    request += " " + fields.get("res_id", "0x0")
                # Each update of a vport has only what changes, so they are added up.
                seen[step, request] += request != "ramrod vport_update"
                self.records[step, request, seen[step, request]] |= {
                    name: "set" if OWN_CHOICE.fullmatch(name) else value
                    for name, value in fields.items() if not NUMBERS.fullmatch(name)}
        assert step == "unload" and next(steps, None) is None

    def add_writes(self, step, line):
        """A register's field is the history of its values."""
        step = REGISTER_STEPS.get(step, "run")
        histories = self.records[step, "registers", 1]
        for address, pretence, value in writes_in(line):
            if address < FAST_PATH:
                name = f"{address:#x}" + (pretence and f" as {pretence}")
                # So that a write of 0 differs from none.
                histories[name] = histories.get(name, "") + f"={without_address(address, value)}"
                if step == "load":
                    self.order.append(name)

    def order_of(self, registers):
        return [name for name in self.order if name in registers]
