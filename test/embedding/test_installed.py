"""The library as another project meets it: installed, packaged, or as a subproject."""

import contextlib
import os
import re
import shlex
import subprocess
import threading

import pytest

pytestmark = pytest.mark.plain_build

EAL = ["--no-huge", "-m", "256", "--no-pci", "--no-shconf", "--no-telemetry"]
STRICT = ["-Wall", "-Werror"]
RECEIVED = 'success: received "hello"\n'


def output_of(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, f"{words}\n{result.stdout}\n{result.stderr}"
    return result.stdout


class Installation:
    def __init__(self, prefix):
        self.prefix = prefix
        description, = prefix.glob("lib*/**/rdmadev.pc")
        self.libraries = description.parent.parent
        description.write_text(re.sub("(?m)^prefix=.*", f"prefix={prefix}",
                                      description.read_text()))

    def flags(self, *options):
        return shlex.split(output_of(
            "pkg-config", *options, "rdmadev",
            env={**os.environ, "PKG_CONFIG_PATH": str(self.libraries / "pkgconfig")}))

    def compile(self, program, compiler, source):
        output_of(*compiler, *STRICT, source, "-o", program, *self.flags("--cflags", "--libs"),
                  f"-Wl,-rpath,{self.libraries}")
        return program

    def run(self, folder, compiler, source, *arguments):
        return output_of(self.compile(folder / "a.out", compiler, source), *EAL, *arguments,
                         timeout=120)


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    output_of("meson", "install", "-C", build, "--no-rebuild", "--destdir", root)
    return Installation(root / "usr/local")


@pytest.fixture
def clone(repository, tmp_path):
    output_of("git", "clone", "--quiet", repository, tmp_path / "rdmadev")
    return tmp_path / "rdmadev"


def test_the_c_example(installed, repository, tmp_path):
    assert installed.run(tmp_path, ["cc", "-std=c11"], repository / "examples/send.c") == RECEIVED


def test_the_cpp_example(installed, repository, tmp_path):
    assert installed.run(tmp_path, ["c++", "-std=c++20"],
                         repository / "examples/write.cpp") == 'success: wrote "hello"\n'


@pytest.fixture(scope="module")
def echo_programs(installed, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")
    return [installed.compile(folder / name, ["cc", "-std=c11"], repository / f"examples/{name}.c")
            for name in ("echo_server", "echo_client")]


@pytest.fixture
def start():
    """Starts a program, which is killed at the end of the test, or if the test hangs."""
    with contextlib.ExitStack() as stack:
        def start_one(*words):
            process = stack.enter_context(subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                text=True, bufsize=1))
            watchdog = threading.Timer(120, process.kill)
            watchdog.start()
            stack.callback(watchdog.cancel)
            stack.callback(process.kill)
            return process
        yield start_one


@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_the_echo_server_and_its_clients(echo_programs, repository, start, tmp_path, family):
    # Three processes at once, with the options that the guide gives.
    eal, = re.findall(r'(?m)^eal="(.*)"$', (repository / "docs/embedding.md").read_text())
    (tmp_path / "fabric").mkdir(mode=0o700)

    def command(program, host):
        return [program, *eal.split(), "--",
                f"emu_{family},fabric={tmp_path}/fabric,ip=192.0.2.{host}/24"]

    server_program, client_program = echo_programs
    server = start(*command(server_program, 1))
    assert server.stdout.readline() == "listening\n"
    staying = start(*command(client_program, 2), "192.0.2.1")
    staying.stdin.write("first\n")
    assert staying.stdout.readline() == "first\n"

    # More messages than the server has buffers.
    lines = "".join(f"line {number}\n" for number in range(40))
    assert output_of(*command(client_program, 3), "192.0.2.1", input=lines, timeout=120) == lines
    assert server.stdout.readline() == "a connection has ended\n"
    staying.stdin.write("second\n")
    assert staying.stdout.readline() == "second\n"

    server.terminate()
    assert (server.communicate()[0], server.returncode) == ("a connection has ended\n", 0)
    output, errors = staying.communicate("too late\n")
    assert (output, staying.returncode) == ("", 1)
    assert errors.endswith("the connection has ended\n")


def test_the_static_library(installed, repository, tmp_path):
    output_of("cc", repository / "examples/send.c", "-Wl,--as-needed", "-l:librdmadev.a",
              *installed.flags("--cflags", "--libs"), "-lfmt", "-lnuma", "-lisal", "-lstdc++",
              "-lm", cwd=tmp_path)
    assert "librdmadev" not in output_of("readelf", "--dynamic", tmp_path / "a.out")
    assert output_of(tmp_path / "a.out", *EAL, timeout=120) == RECEIVED


def test_an_application_keeps_its_port_pool_and_signals(installed, repository, tmp_path):
    cpu = min(os.sched_getaffinity(0))
    assert installed.run(tmp_path, ["cc"], repository / "test/embedding/application.c",
                         "--vdev=net_null0", f"--lcores=(0,1)@{cpu}") == "unharmed\n"


def test_the_library_can_neither_exit_nor_take_a_signal(installed):
    imports = set(re.findall(r" U (\w+)", output_of("nm", "-D",
                                                    installed.libraries / "librdmadev.so")))
    assert "ioctl" in imports
    # DPDK's inline mempool code brings __rte_panic, for a pool whose memory has been overwritten.
    assert not imports & {"exit", "_exit", "_Exit", "quick_exit", "rte_exit", "abort", "signal",
                          "sigaction", "rte_eal_init", "rte_eal_cleanup"}


def test_each_program_runs_and_has_its_options_in_a_manual_page(installed):
    programs = list((installed.prefix / "bin").iterdir())
    assert {"rdmadev-nvmf", "rdmadev-perf"} <= {program.name for program in programs}
    for program in programs:
        page = output_of("man", "-l", installed.prefix / f"share/man/man1/{program.name}.1",
                         env={**os.environ, "MANWIDTH": "500", "LC_ALL": "C"})
        options = re.findall(r"--[a-z-]+", output_of(program, "--help"))
        assert options and [option for option in options if option not in page] == []


def test_qualify_finds_its_programs(installed, tmp_path):
    output = output_of(installed.prefix / "bin/rdmadev-info", "--qualify", "--dev", "emu_mlx5",
                       cwd=tmp_path, env={"GTEST_TOTAL_SHARDS": "50", "GTEST_SHARD_INDEX": "0"})
    assert "conformance: passed" in output and output.count("benchmark") == 5


def test_the_launcher_finds_its_libraries(installed):
    assert "rdmadev0" in output_of(installed.prefix / "bin/rdmadev-run", "--dev",
                                   "emu_mlx5,cable=none", "--", "ibv_devices")


def test_the_guide_quotes_the_examples(repository):
    guide = (repository / "docs/embedding.md").read_text()
    for name in ("send.c", "write.cpp"):
        assert (repository / "examples" / name).read_text() in guide


@pytest.fixture(scope="module")
def packages(repository, tmp_path_factory):
    """The folder with the Debian packages."""
    folder = tmp_path_factory.mktemp("packages")
    output_of(repository / "scripts/install-packages", "package")
    output_of("git", "clone", "--quiet", repository, folder / "rdmadev")
    output_of("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=folder / "rdmadev")
    return folder


@pytest.mark.long
def test_the_debian_packages(packages, tmp_path):
    for name in ("librdmadev0", "librdmadev-dev", "rdmadev"):
        package, = packages.glob(f"{name}_*.deb")
        output_of("dpkg", "--extract", package, tmp_path / "root")
    for name in ("librdmadev0", "rdmadev"):
        needs = output_of("dpkg", "--field", *packages.glob(f"{name}_*.deb"), "Depends")
        plugin, = re.findall(r"librte-mempool-ring\d+", needs)
        assert "ok installed" in output_of("dpkg", "--status", plugin)
    packaged = Installation(tmp_path / "root/usr")
    example = packaged.prefix / "share/doc/librdmadev-dev/examples/send.c"
    assert packaged.run(tmp_path, ["cc", "-std=c11"], example) == RECEIVED
    assert "serve" in output_of(packaged.prefix / "bin/rdmadev-nvmf", "--help",
                                env={"LD_LIBRARY_PATH": str(packaged.libraries)})


@pytest.mark.long
def test_the_target_serves_in_a_fresh_root(repository, packages, tmp_path):
    job = repository / "test/nvmf/fresh_root.sh"
    files = [file for name in ("librdmadev0", "rdmadev") for file in packages.glob(f"{name}_*.deb")]
    output_of(
        "mmdebstrap", "--variant=essential", "--format=null", "--include=systemd",
        *(f"--include={file}" for file in files), "--hook-dir=/usr/share/mmdebstrap/hooks/"
        "file-mirror-automount", f"--customize-hook=upload {job} /job",
        '--customize-hook=unshare -n chroot "$1" sh -e /job >output', "bookworm", "-",
        cwd=tmp_path)
    output = (tmp_path / "output").read_text()
    assert '"ios": 1000' in output and '"errors": 0' in output
    assert "reloaded /etc/rdmadev/nvmf.ini" in output and "\nstopped\n" in output


@pytest.mark.long
def test_a_subproject_from_a_git_url(clone, tmp_path):
    project = tmp_path / "project"
    (project / "subprojects").mkdir(parents=True)
    (project / "subprojects/rdmadev.wrap").write_text(
        f"[wrap-git]\nurl = {clone.as_uri()}\nrevision = HEAD\n"
        "[provide]\ndependency_names = rdmadev\n")
    (project / "meson.build").write_text(
        f"project('app', 'c')\nexecutable('app', '{clone}/examples/send.c',\n"
        "  dependencies: dependency('rdmadev'))\n")
    output_of("meson", "setup", "--force-fallback-for=rdmadev", "build", cwd=project)
    output_of("meson", "compile", "-C", "build", cwd=project)
    assert output_of(project / "build/app", *EAL, timeout=120) == RECEIVED
