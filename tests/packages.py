"""What `make deb static dist wheel` wrote. Only `make test-packages` runs these."""

import os
import re
import shutil
import struct
import sys
import sysconfig
import tarfile
import wave
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.feeds import Reading, echo
from support.make import files_under, install, make, run
from support.tool import ROOT, Tool

from qtool import runtime_library

EXAMPLE = ROOT / "examples/fashion-mnist"


@pytest.fixture
def version(qtool):
    return qtool("--version").stdout.split()[1]


@pytest.fixture
def deb(qtool, version):
    architecture = run("dpkg", "--print-architecture").stdout.strip()
    return qtool.binary.parent / f"qtool_{version}_{architecture}.deb"


@pytest.fixture
def static(qtool):
    return Tool(qtool.binary.parent / "static/qtool", qtool.folder)


@pytest.fixture
def tarball(qtool, version):
    return qtool.binary.parent / f"qtool-{version}.tar.gz"


@pytest.fixture
def unpacked(tarball, version, tmp_path):
    run("tar", "--extract", "--file", tarball, folder=tmp_path)
    return tmp_path / f"qtool-{version}"


@pytest.fixture
def wheel(qtool, version):
    (path,) = qtool.binary.parent.glob(f"qtool-{version}-py3-none-manylinux_*.whl")
    return path


@pytest.fixture
def settings(qtool):
    """Those of the build under test, with which make compiles nothing again."""
    files = (qtool.binary.parent / "settings").iterdir()
    return {path.name: path.read_text().strip() for path in files}


def pip(*words, **options):
    return run(sys.executable, "-m", "pip", *words, "--no-deps", "--no-index", **options)


def main_job(tool):
    """The bytes of the example, quantized."""
    output = tool.fresh(".onnx")
    tool("quantize", EXAMPLE / "model.onnx", "-d", EXAMPLE / "calibration.npz", "-o", output)
    return output.read_bytes()


def assert_refuses_audio(tool):
    with wave.open(str(tool.folder / "clip.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(200))
    model = tool.save_model(echo(x=["batch", "samples"]))
    done = tool("run", model, "-d", "clip.wav", "-o", "out.npz", status=4)
    assert "clip.wav" in done.stderr and "built without audio" in done.stderr


def needed_libraries(binary):
    return re.findall(r"NEEDED +(\S+)", run("objdump", "--private-headers", binary).stdout)


def test_lintian_has_no_complaint(deb):
    run("lintian", "--fail-on", "error,warning", deb)


def test_the_deb_holds_an_installation_that_works(qtool, deb, tmp_path):
    run("dpkg-deb", "--extract", deb, tmp_path / "deb")
    install(qtool, f"DESTDIR={tmp_path}/plain", "PREFIX=/usr")
    packed = {name.removesuffix(".gz") for name in files_under(tmp_path / "deb")}
    debian_only = {"usr/share/doc/qtool/changelog", "usr/share/doc/qtool/copyright"}
    assert packed == files_under(tmp_path / "plain") | debian_only
    assert "usr/share/zsh/vendor-completions/_qtool" in packed
    assert main_job(Tool(tmp_path / "deb/usr/bin/qtool", tmp_path)) == main_job(qtool)


def test_the_deb_depends_on_the_packages_of_its_libraries(qtool, deb):
    patterns = [f"*-linux-gnu*/{name}" for name in needed_libraries(qtool.binary)]
    owners = set()
    for line in run("dpkg-query", "--search", *patterns).stdout.splitlines():
        if not re.match(r"diversion|\S+-cross:", line):
            owners.add(line.split(":")[0])
    depends = run("dpkg-deb", "--field", deb, "Depends").stdout
    assert {entry.split()[0] for entry in depends.split(",")} == owners


def test_the_static_binary_needs_no_library_and_writes_the_same_bytes(qtool, static):
    assert needed_libraries(qtool.binary) and not needed_libraries(static.binary)
    assert main_job(static) == main_job(qtool)


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png", "rows.json"])
def test_the_static_binary_reads_data_alike(qtool, static, tmp_path, name):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    if name == "rows.json":
        (tmp_path / name).write_text(f'{{"x": {pixels.T[None].tolist()}}}')
    else:
        Image.fromarray(pixels).save(tmp_path / name)
    model = qtool.save_model(echo(x=[1, 3, 8, 8]))
    config = qtool.save_text("data: {image: {scale: 1}}")
    for tool, output in [(qtool, "ordinary.npz"), (static, "static.npz")]:
        tool("run", model, "-c", config, "-d", name, "-o", output)
    assert (tmp_path / "static.npz").read_bytes() == (tmp_path / "ordinary.npz").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1252"])
def test_the_static_binary_decodes_text(static, tmp_path, encoding):
    (tmp_path / "rows.csv").write_bytes("a;é€\n1;2,5 €\n".encode(encoding))
    assert Reading(static, echo(**{"é€": ["n"]}), "rows.csv")["é€"].tolist() == [2.5]


def test_the_static_binary_refuses_audio(static):
    assert_refuses_audio(static)


def test_the_static_binary_has_the_licences_of_what_it_holds(static):
    text = (static.binary.parent / "LICENSES").read_text()
    headings = " ".join(re.findall(r"^======== (.*) ========$", text, re.MULTILINE))
    for name in ["cjson", "glibc", "gcc", "jpeg", "png", "protobuf-c", "yaml", "zlib", "LGPL-2.1"]:
        assert name in headings
    assert "pcre2" in headings and "libunistring" in headings and "LGPL-3" in headings
    assert "sndfile" not in headings and (ROOT / "LICENSE").read_text() in text


def test_the_tarball_makes_itself_again_without_git(tarball, unpacked):
    with tarfile.open(tarball) as archive:
        assert len({(entry.mtime, entry.uid, entry.uname) for entry in archive}) == 1
    assert not (unpacked / ".git").exists() and not (unpacked / "build").exists()
    (unpacked / "README.md").chmod(0o600)
    (unpacked / "README.md").touch()
    (unpacked / "stray").touch()
    make("dist", folder=unpacked)
    assert (unpacked / "build" / tarball.name).read_bytes() == tarball.read_bytes()


def test_the_tarball_builds_and_then_builds_without_audio(qtool, unpacked, settings, tmp_path):
    # The objects are reused to save time. Their lists of headers make a missing file fail.
    built = qtool.binary.parent
    for name in ["settings", "core", "onnx", "cli"]:
        shutil.copytree(built / name, unpacked / "build" / name, copy_function=shutil.copy)
    run("find", unpacked, "-path", "*/build", "-prune", "-o", "-exec", "touch", "-d@1", "{}", "+")
    binary = unpacked / "build/qtool"

    make(folder=unpacked, env=settings)
    assert main_job(Tool(binary, tmp_path)) == main_job(qtool)
    assert "-o build/" not in make("install", f"PREFIX={tmp_path}/local", folder=unpacked).stdout

    make("AUDIO=0", folder=unpacked, env=settings)
    assert not any("sndfile" in name for name in needed_libraries(binary))
    assert_refuses_audio(Tool(binary, tmp_path))


USE_MODULE = f"""
import numpy, qtool
images = numpy.load("{EXAMPLE}/calibration.npz")["image"]
qtool.quantize("{EXAMPLE}/model.onnx", "out.onnx", numpy.array_split(images, 5))
print(qtool.binary())
"""


@pytest.mark.parametrize("place", ["environment", "target"])
def test_the_wheel_gives_the_binary_its_libraries_and_the_module(qtool, wheel, tmp_path, place):
    prefix, python = tmp_path / "a place", sys.executable
    if place == "environment":
        run(python, "-m", "venv", "--without-pip", prefix)
        python = prefix / "bin/python"
        pip("--python", python, "install", wheel)
    else:
        pip("install", "--target", prefix, wheel)
    binary = prefix / "bin/qtool"
    expected = main_job(qtool)
    assert main_job(Tool(binary, tmp_path)) == expected

    loaded = dict(re.findall(r"(\S+)\.so\S* => (.*) \(", run("ldd", binary).stdout))
    carried = {name for name, path in loaded.items() if path.startswith(str(prefix))}
    assert len(carried) > 7 and set(loaded) - carried <= {"libc", "libm", "libgcc_s", "libstdc++"}

    # The tests' own environment lends numpy.
    env = {"PYTHONPATH": f"{prefix}:{sysconfig.get_path('platlib')}"}
    assert run(python, "-c", USE_MODULE, folder=tmp_path, env=env).stdout == f"{binary}\n"
    assert (tmp_path / "out.onnx").read_bytes() == expected
    if place == "environment":
        Tool(binary, tmp_path)("bench", "out.onnx", "--runtime", runtime_library())


def test_the_wheel_is_typed_and_has_the_licences_of_its_libraries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        text = archive.read(next(name for name in names if name.endswith("/LICENSES"))).decode()
    assert "qtool/py.typed" in names and (ROOT / "LICENSE").read_text() in text
    patterns = [f"*-linux-gnu*/{Path(name).name}" for name in names if "/libexec/" in name]
    owners = re.findall(r"^([^:\s]+):", run("dpkg-query", "--search", *patterns).stdout, re.M)
    assert len(owners) >= len(patterns) > 7 and "/LGPL-3 ========" in text
    for owner in [*owners, "libtiff-dev"]:
        assert Path("/usr/share/doc", owner, "copyright").read_text().strip() in text, owner


def test_the_wheel_reads_tiff_without_libjbig(qtool, wheel, tmp_path):
    pip("install", "--target", tmp_path / "target", wheel)
    tool = Tool(tmp_path / "target/bin/qtool", tmp_path)
    assert "jbig" not in run("ldd", tool.binary).stdout + " ".join(files_under(tmp_path))
    assert b"jbg_dec" not in tool.binary.read_bytes()
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    model, photo = echo(x=[1, 3, 8, 8]), tmp_path / "photo.tiff"
    for compression in ["tiff_adobe_deflate", "tiff_lzw", "raw"]:
        Image.fromarray(pixels).save(photo, compression=compression)
        found = Reading(tool, model, photo.name, image={"scale": 1})["x"]
        assert np.array_equal(found[0], pixels.transpose(2, 0, 1))
    plain, jbig = (struct.pack("<HHII", 259, 3, 1, compression) for compression in (1, 34661))
    photo.write_bytes(photo.read_bytes().replace(plain, jbig))
    assert Reading(tool, model, photo.name, status=4).says("JBIG")


def test_the_readme_s_pip_command_works_as_written(qtool, settings, tmp_path):
    (command,) = re.findall(r"^pip .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    # pip fetches the build's backend and numpy, as this machine is set up to.
    env = os.environ | settings | {"BUILD": str(qtool.binary.parent), "MAKEFLAGS": ""}
    env.pop("QTOOL", None)
    run("sh", "-c", f". '{tmp_path}/venv/bin/activate'; {command}", env=env)
    binary = tmp_path / "venv/bin/qtool"
    assert (
        run(binary.with_name("python"), "-c", USE_MODULE, folder=tmp_path).stdout == f"{binary}\n"
    )
    assert (
        (tmp_path / "out.onnx").read_bytes() == main_job(Tool(binary, tmp_path)) == main_job(qtool)
    )


def test_a_library_of_no_package_stays_out_of_the_wheel(qtool, tmp_path):
    (tmp_path / "own").mkdir()
    shutil.copy(qtool.binary.parent / "wheel/libraries/libz.so.1", tmp_path / "own")
    env = {"LD_LIBRARY_PATH": str(tmp_path / "own")}
    done = run("packaging/libraries.sh", qtool.binary.parent / "wheel/qtool", tmp_path, env=env)
    assert "not all are Debian packages" in done.stderr and files_under(tmp_path) == {
        "own/libz.so.1"
    }


def test_pip_names_what_the_build_lacks(tmp_path):
    (tmp_path / "nothing").mkdir()
    words = ["install", "--no-build-isolation", "--target", tmp_path / "target", "."]
    env = {"PKG_CONFIG_LIBDIR": str(tmp_path / "nothing"), "BUILD": str(tmp_path / "build")}
    said = pip(*words, env=env, status=1).stderr
    assert re.search(r"Not installed: .*libcjson", said) and "Traceback" not in said
    assert re.search(r"apt-get install .*libcjson-dev", said)
