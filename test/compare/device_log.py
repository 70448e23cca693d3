"""Reads the emulator's log of the scenario into a form in which two drivers can be compared."""

import re
from collections import Counter

# A field that holds an object's number, by the last part of its name, and the object's kind.
KINDS = {
    "pd": "pd", "xrcd": "xrcd", "mkey_index": "mkey",
    "cqn": "cq", "cqn_snd": "cq", "cqn_rcv": "cq",
    "qpn": "qp", "remote_qpn": "qp",
    "rmpn": "srq", "xrc_srqn": "srq", "xrqn": "srq", "srqn_rmpn_xrqn": "srq",
    "srq_number": "srq",
}
KEYS = {"lkey", "rkey"}
ADDRESSES = {"addr", "raddr", "start_addr"}
# Each driver picks these for itself, so they only have to be there.
OWN_CHOICE = {"dbr_addr", "db_record_addr_l", "uar_page", "c_eqn_or_apu_element"}
# These are drawn at random, or follow from which physical pages the memory happens to have.
ACCIDENTS = {"mkey_7_0", "log_page_size", "log_wq_pg_sz", "translations_octword_size",
             "translations_octword_actual_size", "db_record_addr_h"}
# What Linux's network interface and timers ask for meanwhile.
BACKGROUND = re.compile(r"access_reg|manage_pages|query_(nic_|hca_)?vport.*|query_q_counter")


def fields_of(text):
    return dict(word.split("=") for word in text.split() if "=" in word)


class Reader:
    def __init__(self, output, mac):
        self.steps = re.findall(r"^step (\S+)", output, re.M)
        start, size = re.search(r"^memory (\w+) (\w+)", output, re.M).groups()
        self.memory = range(int(start, 16), int(start, 16) + int(size, 16))
        gid = re.search(r"^own gid (\w+)", output, re.M)[1]
        lid = re.search(r"^own lid (\w+)", output, re.M)[1]
        mac = mac.replace(":", "")
        self.own = {("rgid_rip", gid), ("rgid", gid), ("rmac", mac), ("rlid", f"0x{lid}"),
                    ("rmac_47_32", hex(int(mac[:4], 16))), ("rmac_31_0", hex(int(mac[4:], 16)))}
        self.objects = {}
        self.made = Counter()

    def object(self, kind, number):
        return self.objects.get((kind, number), f"the driver's own {kind}")

    def value(self, record, field, text):
        name = field.rpartition(".")[2]
        number = int(text, 16)
        if (name, text) in self.own:
            return "the port's own"
        if name in OWN_CHOICE:
            return "set"
        if name in KINDS and number != 0xffffff:
            return self.object(KINDS[name], number)
        if name in KEYS or (name == "imm" and record in ("wqe umr", "wqe send_inval")):
            return self.object("mkey", number >> 8)
        if name == "dqp_dct":
            return f"{number >> 24:#x} and {self.object('qp', number & 0xffffff)}"
        if name in ADDRESSES and number in self.memory:
            return f"memory+{number - self.memory.start:#x}"
        return text

    def note_new_objects(self, step, answer):
        for name, text in fields_of(answer).items():
            kind = KINDS[name]
            self.made[step, kind] += 1
            self.objects[kind, int(text, 16)] = f"{kind} {self.made[step, kind]} of {step}"

    def read(self, log):
        """{(step, command or WQE, occurrence): {field: value}}"""
        lines = log.splitlines()
        marker = next(line for line in lines if line.startswith("query_qp ")).partition(" ->")[0]
        steps = iter(self.steps)
        step = None
        records = {}
        seen = Counter()
        for line in lines:
            request, _, answer = line.partition(" ->")
            record = " ".join(word for word in request.split() if "=" not in word)
            if request == marker:
                step = next(steps)
            elif step not in (None, "end") and not BACKGROUND.fullmatch(record):
                assert not answer or answer.split()[0] == "ok", line
                seen[step, record] += 1
                records[step, record, seen[step, record]] = {
                    field: self.value(record, field, text)
                    for field, text in fields_of(request).items()
                    if field.rpartition(".")[2] not in ACCIDENTS}
                if record.startswith(("create_", "alloc_")):
                    self.note_new_objects(step, answer)
        assert step == "end"
        return records


def differences(linux, ours):
    """(step, command or WQE, field, Linux's value, ours) for all that is not the same."""
    found = set()
    for key in linux.keys() | ours.keys():
        step, record, _ = key
        if key not in linux or key not in ours:
            found.add((step, record, "issued", *("yes" if key in log else "no"
                                                 for log in (linux, ours))))
            continue
        for field in linux[key].keys() | ours[key].keys():
            values = (linux[key].get(field, "0"), ours[key].get(field, "0"))
            if values[0] != values[1]:
                found.add((step, record, field, *values))
    return found
