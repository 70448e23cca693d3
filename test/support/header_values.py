"""The values of C and C++ expressions, under our headers and under Linux's installed ones."""

import struct
import subprocess
from pathlib import Path


def linux_tree():
    trees = sorted(Path("/usr/src").glob("linux-headers-*-amd64"))
    assert trees, "install linux-headers-amd64"
    return Path(str(trees[-1]).removesuffix("amd64") + "common"), trees[-1]


def evaluate(folder, compiler, prologue, expressions):
    """Lets a compiler put the values in an object file, since kernel code cannot be run here."""
    expressions = sorted(set(expressions))
    source = (f'{prologue}\n__attribute__((section(".values"))) unsigned long long values[] = {{\n'
              + "".join(f"  {expression},\n" for expression in expressions) + "};\n")
    (folder / "values").write_text(source)
    result = subprocess.run([*compiler, "-w", "-c", "values", "-o", "values.o"], cwd=folder,
                            capture_output=True, text=True, check=False)
    errors = "\n".join(line for line in result.stderr.splitlines() if "error" in line)
    assert result.returncode == 0, f"give these a place in counterparts.py:\n{errors}"
    subprocess.run(["objcopy", "-O", "binary", "-j", ".values", "values.o"], cwd=folder, check=True)
    values = struct.unpack(f"{len(expressions)}Q", (folder / "values.o").read_bytes())
    return dict(zip(expressions, values))


def evaluate_ours(folder, repository, family, headers, expressions):
    prologue = "".join(f'#include "{header}"\n' for header in headers)
    return evaluate(folder, ["c++", "-xc++", "-std=gnu++20", f"-I{repository}"],
                    prologue + f"using namespace rdmadev::{family}::hw;", expressions)


def evaluate_in_linux(folder, headers, expressions):
    paths = [f"-I{tree}/{part}" for tree in linux_tree()
             for part in ("arch/x86/include", "arch/x86/include/generated", "include",
                          "arch/x86/include/uapi", "arch/x86/include/generated/uapi",
                          "include/uapi", "include/generated/uapi")]
    kernel = ["cc", "-xc", "-O2", "-nostdinc", "-D__KERNEL__", "-DCC_USING_FENTRY",
              '-DKBUILD_MODNAME="layouts"', "-include", "linux/kconfig.h", *paths]
    prologue = "".join(f"#include <{name}>\n" for name in headers)
    return evaluate(folder, kernel, prologue, expressions)
