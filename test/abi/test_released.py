"""Programs that were built against a release run on today's library, and on one that has grown."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.plain_build

RELEASE = "6dbdd8d"
HEADERS = "lib/rdmadev/include"
EAL = ["--no-huge", "-m", "256", "--no-pci", "--no-shconf", "--no-telemetry"]
EXAMPLES = {"send.c": (["cc", "-std=c11"], 'success: received "hello"\n'),
            "write.cpp": (["c++", "-std=c++20"], 'success: wrote "hello"\n')}
SIZED = re.compile(r"^(struct (\w+) \{\n  uint32_t size;.*?^)\};", re.MULTILINE | re.DOTALL)


def output_of(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def sized_structures(headers):
    return sorted(name for header in headers.glob("*.h")
                  for _, name in SIZED.findall(header.read_text()))


def grow_each_structure(headers):
    for header in headers.glob("*.h"):
        header.write_text(SIZED.sub(r"\1  uint64_t added;\n};", header.read_text()))


def released_sizes(release, folder):
    names = sized_structures(release / HEADERS)
    includes = "".join(f'#include "{header}"\n' for header in (release / HEADERS).glob("*.h"))
    prints = "".join(f'printf("%zu ", sizeof(struct {name}));' for name in names)
    output_of("cc", "-xc", "-", f"-I{release / HEADERS}", "-o", folder / "sizes",
              input=f"#include <stdio.h>\n{includes}int main(void) {{ {prints} }}")
    return dict(zip(names, output_of(folder / "sizes").split(), strict=True))


def run_example(release, name, library_folder, folder):
    compiler, expected = EXAMPLES[name]
    output_of(*compiler, release / "examples" / name, f"-I{release / HEADERS}",
              f"-L{library_folder}", f"-Wl,-rpath,{library_folder}", "-lrdmadev",
              *shlex.split(output_of("pkg-config", "--cflags", "--libs", "libdpdk")), cwd=folder)
    assert output_of(folder / "a.out", *EAL, timeout=120) == expected


@pytest.fixture(scope="module")
def release(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    output_of("git", "-C", repository, "archive", "--output", folder / "files.tar", RELEASE,
              HEADERS, "examples")
    shutil.unpack_archive(folder / "files.tar", folder)
    return folder


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_runs(release, build, tmp_path, name):
    run_example(release, name, build, tmp_path)


def test_each_grown_structure_takes_its_released_size(release, repository, build, tmp_path):
    shutil.copytree(repository / HEADERS, tmp_path / "grown")
    grow_each_structure(tmp_path / "grown")
    sizes = released_sizes(release, tmp_path)
    (tmp_path / "released_sizes.inc").write_text(
        "".join(f"check<{name}>({size});\n" for name, size in sizes.items()))
    output_of("c++", "-std=gnu++20", "-fsanitize=address", "-I.", "-Igrown", f"-I{repository}",
              repository / "test/abi/grown_structures.cc", build / "libbase.a", "-lfmt",
              *shlex.split(output_of("pkg-config", "--libs", "libdpdk")), cwd=tmp_path)
    assert output_of(tmp_path / "a.out") == "ok\n" * 15


def test_no_field_is_added_in_released_padding(release, repository, tmp_path):
    """A released program may leave anything in the padding at a structure's end."""
    def members(headers):
        return {name: re.findall(r"(\w+)(?:\[\w+\])?;", re.sub(r"(?s)/\*.*?\*/", "", body))
                for header in headers.glob("*.h")
                for body, name in SIZED.findall(header.read_text())}

    old, new = members(release / HEADERS), members(repository / HEADERS)
    source = "".join(f'#include "{header}"\n' for header in (repository / HEADERS).glob("*.h"))
    for name, size in released_sizes(release, tmp_path).items():
        source += f'_Static_assert(sizeof(struct {name}) >= {size}, "{name} has shrunk");\n'
        # A field that was named `reserved` is no padding, and may be given a meaning.
        source += "".join(f'_Static_assert(offsetof(struct {name}, {member}) >= {size}, "");\n'
                          for index, member in enumerate(new[name])
                          if member not in old[name] and old[name][index:index + 1] != ["reserved"])
    output_of("cc", "-xc", "-", "-fsyntax-only", f"-I{repository / HEADERS}", input=source)


@pytest.mark.long
def test_the_released_examples_run_on_a_grown_library(release, repository, tmp_path):
    output_of("git", "clone", "--quiet", repository, tmp_path / "grown")
    grow_each_structure(tmp_path / "grown" / HEADERS)
    output_of("meson", "setup", "-Dtests=false", "-Doptimization=0", "build",
              cwd=tmp_path / "grown")
    output_of("meson", "compile", "-C", "grown/build", f"-j{len(os.sched_getaffinity(0))}",
              "rdmadev:shared_library", cwd=tmp_path)
    for name in EXAMPLES:
        run_example(release, name, tmp_path / "grown/build", tmp_path)
