"""Writes what a replacement library exports: all that the system's library of the same name does,
and what rdma-core has added up to its release 65.

Most programs bind every symbol as they load, so each must exist, under the same version.
"""

import argparse
import re
import subprocess
from collections import defaultdict
from pathlib import Path

# What Debian 12's rdma-core 44 lacks.
LATER = {
    "libibverbs": {
        "IBVERBS_1.15": "ibv_alloc_dmah ibv_dealloc_dmah ibv_reg_mr_ex",
        "IBVERBS_1.16": "ibv_dm_export_dmabuf_fd ibv_query_port_speed",
        "IBVERBS_1.17": "ibv_alloc_buf ibv_free_buf ibv_reg_buf_mr",
        "IBVERBS_1.18": """_ibv_query_comp_cntr_caps ibv_create_comp_cntr ibv_destroy_comp_cntr
            ibv_export_buf_dmabuf_fd ibv_inc_comp_cntr ibv_inc_err_comp_cntr ibv_read_comp_cntr
            ibv_read_err_comp_cntr ibv_qp_attach_comp_cntr ibv_set_comp_cntr
            ibv_set_err_comp_cntr""",
        "IBVERBS_PRIVATE_65": """ibv_cmd_alloc_dmah ibv_cmd_free_dmah ibv_cmd_create_cq_ex2
            ibv_cmd_reg_mr_ex ibv_cmd_export_dmabuf_fd ibv_cmd_query_port_speed
            ibv_cmd_create_comp_cntr ibv_cmd_destroy_comp_cntr ibv_cmd_inc_comp_cntr
            ibv_cmd_inc_err_comp_cntr ibv_cmd_qp_attach_comp_cntr ibv_cmd_query_comp_cntr_caps
            ibv_cmd_read_comp_cntr ibv_cmd_read_err_comp_cntr ibv_cmd_set_comp_cntr
            ibv_cmd_set_err_comp_cntr ibv_dmabuf_heap_alloc ibv_dmabuf_heap_cc_shared_init
            ibv_dmabuf_heap_destroy ibv_dmabuf_heap_free ibv_wr_opcode_str"""},
    "librdmacm": {
        "RDMACM_1.4": "rdma_query_addrinfo rdma_resolve_addrinfo rdma_write_cm_event",
        "RDMACM_1.5": "repoll_create repoll_ctl repoll_wait"},
    "libibumad": {
        "IBUMAD_1.3": "umad_open_smi_port",
        "IBUMAD_1.4": "umad_get_smi_gsi_pairs umad_get_smi_gsi_pair_by_ca_name"}}

# Of those, what we do not offer, by the way in which it fails: with a null pointer, or with errno
# as its result. The others that match the pattern on the command line return -1.
REFUSED = {r"ibv_alloc_dmah|ibv_create_comp_cntr": "0",
           r"_?ibv_\w+_comp_cntr|ibv_dealloc_dmah": "EOPNOTSUPP",
           r"ibv_\w+_dmabuf_fd|rdma_(query|resolve)_addrinfo|rdma_write_cm_event": "-1"}

# rdma-core's tools and providers import some symbols under a version that names a release. None of
# the providers ever gets a device, so all fail but these. An alias must be in its target's file.
PRIVATE = "IBVERBS_PRIVATE_"
PRIVATE_RELEASES = (34, 57, 59, 64, 65)
PRIVATE_TARGETS = """
long private_refusal(void) { errno = EOPNOTSUPP; return -1; }
int query_gid_type(void*, unsigned char, unsigned, unsigned*);
int private_ibv_query_gid_type(void* context, unsigned char port, unsigned index, unsigned* type) {
  return query_gid_type(context, port, index, type);
}
const char* name_of_opcode(int);
const char* private_ibv_wr_opcode_str(int opcode) { return name_of_opcode(opcode); }
_Bool private_verbs_allow_disassociate_destroy = 0;
"""


def symbols_by_version(library: Path) -> dict[str, set[str]]:
    """Default versions only: the others serve programs from before 2007."""
    listing = subprocess.run(["nm", "--dynamic", "--defined-only", library],
                             check=True, capture_output=True, text=True).stdout
    versions = defaultdict(set)
    for name, version in re.findall(r" [TWB] (\w+)@@(\S+)$", listing, re.MULTILINE):
        versions[version].add(name)
    for version, names in LATER[library.stem].items():
        versions[version].update(names.split())
    return versions


def refusal(name: str, results: dict[str, str]) -> str:
    for pattern, result in results.items():
        if re.match(pattern, name):
            return (f"__attribute__((weak)) long {name.partition('@')[0]}(void) "
                    f"{{ errno = EOPNOTSUPP; return {result}; }}")
    return ""


def private_alias(name: str, version: str) -> str:
    target = f"private_{name}"
    if not re.search(rf"\b{target}\b", PRIVATE_TARGETS):
        target = "private_refusal"
    return f'__asm__(".symver {target}, {name}@{version}");'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("version_script", type=Path)
    parser.add_argument("refusals", type=Path, help="C source for the functions that only fail")
    parser.add_argument("refused", help="a pattern for their NAME@VERSION")
    arguments = parser.parse_args()

    # What the three libraries share is for them alone.
    script = ['RDMADEV_COMPAT { global: rdmadev_*; extern "C++" { compat::*; }; local: *; };']
    source = ["#include <errno.h>"]
    private: set[str] = set()
    for version, names in sorted(symbols_by_version(arguments.library).items()):
        if version.startswith(PRIVATE):
            private |= names
            continue
        script.append(f"{version} {{ global: {'; '.join(sorted(names))}; }};")
        source += [refusal(f"{name}@{version}", {**REFUSED, arguments.refused: "-1"})
                   for name in sorted(names)]
    if private:
        source.append(PRIVATE_TARGETS)
        for release in PRIVATE_RELEASES:
            script.append(f"{PRIVATE}{release} {{ }};")
            source += [private_alias(name, f"{PRIVATE}{release}")
                       for name in sorted(private | {f"verbs_register_driver_{release}"})]
    arguments.version_script.write_text("\n".join(script) + "\n")
    arguments.refusals.write_text("\n".join(filter(None, source)) + "\n")


if __name__ == "__main__":
    main()
