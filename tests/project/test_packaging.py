"""Building and installing. `make test-packages` checks the packages themselves."""

import shutil

import pytest
from support.make import files_under, install, make, run
from support.tool import ROOT, is_sanitized

HASH, AUDIO, TILES = "core/base/hash", "core/data/audio/audio", "core/kernels/portable/portable"
INSTALLED = {
    "bin/qtool",
    "share/man/man1/qtool.1",
    "share/man/man5/qtool-qconfig.5",
    "share/bash-completion/completions/qtool",
    "share/zsh/site-functions/_qtool",
    "share/qtool/qconfig.schema.json",
    "share/doc/qtool/README.md",
    "share/doc/qtool/LICENSE",
} | {f"share/doc/qtool/docs/{name}" for name in files_under(ROOT / "docs")}


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_uninstall_removes_what_install_placed_and_no_more(qtool, tmp_path):
    stage = tmp_path / "a stage"
    prefix = stage / "opt/Ann's tools"
    variables = [f"DESTDIR={stage}", "PREFIX=/opt/Ann's tools"]
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/other").touch()
    install(qtool, *variables)
    assert files_under(prefix) == INSTALLED | {"bin/other"}
    assert run(prefix / "bin/qtool", "--version").stdout == qtool("--version").stdout
    modes = {name: (prefix / name).stat().st_mode & 0o777 for name in INSTALLED}
    assert modes == dict.fromkeys(INSTALLED, 0o644) | {"bin/qtool": 0o755}

    for _ in range(2):
        make("uninstall", *variables)
    assert files_under(stage) == {"opt/Ann's tools/bin/other"}
    assert not list(stage.rglob("*qtool*"))


def test_the_prefix_is_usr_local_unless_given(qtool, tmp_path):
    install(qtool, f"DESTDIR={tmp_path}")
    assert files_under(tmp_path / "usr/local") == INSTALLED
    install(qtool, "PREFIX=~/.local", env={"HOME": str(tmp_path)})
    assert files_under(tmp_path / ".local") == INSTALLED


def test_the_stripped_binary_is_under_3_mb(qtool, tmp_path):
    if is_sanitized(qtool.binary):
        pytest.skip("a sanitizer adds its own code")
    run("strip", "-o", tmp_path / "stripped", qtool.binary)
    assert (tmp_path / "stripped").stat().st_size < 3_000_000


class Build:
    """A build folder of its own, with a compiler that only makes empty files."""

    def __init__(self, folder):
        self.folder = folder / "build"
        self.compiler = write_script(folder / "compiler", 'for last; do :; done; : >"$last"')

    def compiled(self, *words, env=None):
        """Which of three objects make compiles."""
        names = [HASH, AUDIO, TILES]
        objects = [self.folder / f"{name}.o" for name in names]
        env = {"CC": str(self.compiler), "AUDIO": "0"} | (env or {})
        commands = make(f"BUILD={self.folder}", *reversed(objects), *words, env=env).stdout
        return {name for name in names if f"-c {name}.c" in commands}


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path)


@pytest.mark.parametrize("change", ["CFLAGS=-O1", "CPPFLAGS=-DA='\"b, #c\"'", "LDFLAGS=-s", "CC"])
def test_a_changed_setting_compiles_everything_again(build, tmp_path, change):
    if change == "CC":
        change = f"CC={shutil.copy(build.compiler, tmp_path / 'another')}"
    everything = {HASH, AUDIO, TILES}
    assert build.compiled() == everything
    assert build.compiled(change) == everything
    assert build.compiled(change) == set()
    assert build.compiled() == everything


def test_install_keeps_the_settings_of_the_build(build):
    settings = {"CFLAGS": "-O3  -g1", "TILE_CFLAGS": "-O0", "LDFLAGS": "-Wl,-z,now"}
    build.compiled(env=settings)
    # Without the environment, as under sudo. Only what the build above left out is compiled.
    commands = make("--dry-run", "install", f"BUILD={build.folder}").stdout
    assert not any(f"-c {name}.c" in commands for name in [HASH, AUDIO, TILES])
    link = next(line for line in commands.splitlines() if line.endswith(f"-o {build.folder}/qtool"))
    assert link.startswith(f"{build.compiler} -O3 -g1 -Wl,-z,now ") and "sndfile" not in link
    commands = make("--dry-run", "install", f"BUILD={build.folder}", "CFLAGS=-O1").stdout
    assert f"-c {HASH}.c" in commands


def test_a_missing_library_is_one_line_that_points_to_make_deps(tmp_path):
    real = shutil.which("pkg-config")
    write_script(tmp_path / "pkg-config", f'exec {real} $(echo "$@" | sed s/libcjson/absent/)')
    options = {"env": {"PATH": f"{tmp_path}:/usr/bin:/bin"}}
    done = make(f"BUILD={tmp_path}/build", status=2, **options)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert "Not installed: libcjson. Run `make deps`" in line
    make("clean", "uninstall", f"BUILD={tmp_path}/build", f"DESTDIR={tmp_path}", **options)


@pytest.mark.parametrize(
    "words, needed, spared",
    [
        ([], "libcjson-dev libsndfile1-dev", "python3"),
        (["demo", "install", "AUDIO=0"], "gcc", "libsndfile1-dev python3"),
        (["test"], "libcmocka-dev python3-venv zsh", "clang lintian"),
        (["fuzz"], "clang libclang-rt-dev llvm python3-venv", "lintian"),
        (["sanitize-threads"], "clang libclang-rt-dev llvm python3-venv", "lintian"),
        (["deb"], "dpkg-dev", "python3"),
    ],
)
def test_deps_asks_for_what_the_goal_needs(words, needed, spared):
    first = make("--dry-run", "deps", *words, "MAKE=true").stdout.splitlines()[0]
    script, *packages = first.split()
    assert script == "scripts/install-packages"
    assert set(needed.split()) <= set(packages) and not set(spared.split()) & set(packages)
