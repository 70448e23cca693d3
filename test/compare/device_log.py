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
    "cqn_send": "cq", "cqn_recv": "cq", "local_qpn": "qp", "srqn": "srq",
}
# An mlx4 command has its object's number as the modifier, and the kind at the end of its name.
SUBJECTS = {"qp": "qp", "cq": "cq", "srq": "srq", "mpt": "mkey"}
KEYS = {"lkey", "rkey", "new_rkey", "mem_key"}
ADDRESSES = {"addr", "raddr", "start_addr", "start"}
# Each driver picks these for itself, so they only have to be there.
OWN_CHOICE = {"dbr_addr", "db_record_addr_l", "uar_page", "c_eqn_or_apu_element",
              "db_rec_addr", "usr_page", "comp_eqn", "mtt_base_addr_l", "mtt_addr", "roce_entropy",
              "counter_set_id"}
# These are drawn at random, or follow from which physical pages the memory happens to have.
ACCIDENTS = {"mkey_7_0", "log_page_size", "log_wq_pg_sz", "translations_octword_size",
             "translations_octword_actual_size", "db_record_addr_h", "entity_size"}
# What Linux's network interface and timers ask for meanwhile, and the doorbell pages that libmlx5
# takes as its QPs grow in number.
BACKGROUND = re.compile(r"access_reg|manage_pages|query_(nic_|hca_)?vport.*|query_q_counter"
                        r"|(un)?map_icm|query_port|dump_eth_stats|mad_ifc|query_qp"
                        r"|(de)?alloc_uar")
COLD_REPEATS = 2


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
        self.own = {("rgid_rip", gid), ("rgid", gid), ("rmac", mac), ("dmac", mac),
                    ("rlid", f"0x{lid}"),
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
        if name == "modifier" and (kind := SUBJECTS.get(record.rpartition("_")[2])):
            return self.object(kind, number)
        if name == "key":
            return self.object("mkey", number & 0xffffff)
        if name in KINDS and number != 0xffffff:
            return self.object(KINDS[name], number)
        if name in KEYS or (name == "imm" and record in ("wqe umr", "wqe send_inval")):
            return self.object("mkey", number >> 8)
        if name == "dqp_dct":
            return f"{number >> 24:#x} and {self.object('qp', number & 0xffffff)}"
        if name in ADDRESSES and number in self.memory:
            return f"memory+{number - self.memory.start:#x}"
        return text

    def note_new_object(self, step, kind, *numbers):
        self.made[step, kind] += 1
        for number in numbers:
            self.objects[kind, number] = f"{kind} {self.made[step, kind]} of {step}"

    def lines_by_step(self, log):
        """(the step's number, its name, a line) up to the end. Before the first step it is None."""
        lines = log.splitlines()
        marker = [line for line in lines if line.startswith("query_qp ")][-1].partition(" ->")[0]
        number = -1
        for line in lines:
            request, _, answer = line.partition(" ->")
            # On its way to RTS, mlx4_core queries every QP, and so the marker too.
            if request == marker and "state=0x2" not in answer:
                number += 1
            elif number < 0 or self.steps[number] != "end":
                yield number, self.steps[number] if number >= 0 else None, line
        assert self.steps[number] == "end"

    def count(self, log):
        """{step: {what the card counts: the least in any warm repeat of that step}}"""
        counts = {number: Counter() for number in range(len(self.steps) - 1)}
        totals = Counter()
        for number, step, line in self.lines_by_step(log):
            name = line.split()[0]
            if name == "bus":
                before = totals
                totals = Counter({key: int(text) for key, text in fields_of(line).items()
                                  if key != "commands"})
                if step:
                    counts[number] += totals - before
            elif step and " ->" in line and not BACKGROUND.fullmatch(name):
                counts[number]["commands"] += 1
        least = {}
        for number, count in counts.items():
            step = self.steps[number]
            if self.steps[:number].count(step) >= COLD_REPEATS:
                least[step] = least.get(step, count) & count
        return least

    def read(self, log):
        """{(step, command or WQE, occurrence): {field: value}}"""
        records = {}
        seen = Counter()
        for _, step, line in self.lines_by_step(log):
            request, _, answer = line.partition(" ->")
            record = " ".join(word for word in request.split() if "=" not in word)
            if step and record != "bus" and not BACKGROUND.fullmatch(record):
                assert not answer or answer.split()[0] == "ok", line
                seen[step, record] += 1
                if "modifier=" in request and record.startswith(("sw2hw_", "rst2init_")):
                    fields = fields_of(request)
                    # A key's index may have more bits than its place in the table.
                    numbers = [int(fields[name], 16) & 0xffffff
                               for name in ("modifier", "key") if name in fields]
                    self.note_new_object(step, SUBJECTS[record.rpartition("_")[2]], *numbers)
                records[step, record, seen[step, record]] = {
                    field: self.value(record, field, text)
                    for field, text in fields_of(request).items()
                    if field.rpartition(".")[2] not in ACCIDENTS}
                if record.startswith(("create_", "alloc_")):
                    for name, text in fields_of(answer).items():
                        self.note_new_object(step, KINDS[name], int(text, 16))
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
