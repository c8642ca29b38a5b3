"""Tensor files, folders and lists, against NumPy."""

import io
import json
import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.builder import Builder
from support.feeds import Reading, echo, same

SAMPLES = np.random.default_rng(0).standard_normal((12, 2, 3, 5)).astype(np.float32)
MODEL = echo(x=[1, 2, 3, 5])


def each_sample(write):
    def write_all(folder):
        for index, sample in enumerate(SAMPLES):
            write(folder / f"{index:02}", sample[None])

    return write_all


def write_zip64(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 8)
        np.savez(folder / "all", label=np.arange(12), x=SAMPLES)


def write_version_2(folder):
    with (folder / "all.npy").open("wb") as file:
        np.lib.format.write_array(file, SAMPLES, version=(2, 0))


def write_appended(folder):
    with (folder / "all.npy").open("wb") as file:
        for part in np.split(SAMPLES, [1, 5]):
            np.save(file, part)


def safetensors(**entry):
    about = {"dtype": "F32", "shape": SAMPLES.shape, "data_offsets": [8, 8 + SAMPLES.nbytes]}
    label = {"dtype": "I64", "shape": [], "data_offsets": [0, 8]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "label": label, "x": about | entry})
    return len(header).to_bytes(8, "little") + header.encode() + bytes(8) + SAMPLES.tobytes()


def write_test_sets(folder):
    for index, sample in enumerate(SAMPLES):
        place = folder / f"test_data_set_{index}"
        place.mkdir()
        onnx.save_tensor(numpy_helper.from_array(sample[None]), place / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(sample), place / "output_0.pb")


def write_list(folder):
    for index, sample in enumerate(SAMPLES):
        np.save(folder / f"sample {99 - index}", sample)
    lines = ["# the samples", "", '"sample 99.npy"', ".\\sample 98.npy ", "sample 97.npy 7"]
    lines += [str(folder / f"sample {99 - index}.npy") for index in range(3, 12)]
    (folder / "list.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    return folder / "list.txt"


FORMS = {
    "npz": each_sample(lambda path, x: np.savez(path, x=x)),
    "compressed": each_sample(lambda path, x: np.savez_compressed(path, x=x)),
    "arr_0": each_sample(lambda path, x: np.savez(path, x, [3])),
    "npy": each_sample(np.save),
    "no batch axis": each_sample(lambda path, x: np.save(path, x[0])),
    "float64": each_sample(lambda path, x: np.save(path, x.astype(np.float64))),
    "big-endian": each_sample(lambda path, x: np.save(path, x.astype(">f8"))),
    "fortran": each_sample(lambda path, x: np.save(path, np.asfortranarray(x))),
    "raw": each_sample(lambda path, x: x.tofile(path.with_suffix(".RAW"))),
    "stacked": lambda folder: np.save(folder / "all", SAMPLES),
    "stacked feeds": lambda folder: np.savez_compressed(folder / "all", x=SAMPLES[:, None]),
    "stacked fortran": lambda folder: np.savez_compressed(
        folder / "all", x=np.asfortranarray(SAMPLES.astype(">f4"))
    ),
    "stacked raw": lambda folder: SAMPLES.tofile(folder / "all.bin"),
    "zip64": write_zip64,
    "version 2": write_version_2,
    "test data sets": write_test_sets,
    "list": write_list,
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_feeds(qtool, folder, form):
    reading = Reading(qtool, MODEL, FORMS[form](folder) or folder, "-j", 3)
    assert len(reading.feeds) == len(SAMPLES)
    same(reading["x"], SAMPLES)


@pytest.mark.parametrize("code", "?bBhHiIqQefd")
def test_numpy_reads_back_each_type_and_odd_shapes(qtool, code):
    feed = {
        "scalar": np.array(1, code),
        "a/b:0 ü": np.zeros((2, 0, 3), code),
        "row": np.arange(5).astype(code),
    }
    model = echo(**{name: (array.dtype, array.shape) for name, array in feed.items()})
    outputs = qtool.run(model, feed)
    for name, array in feed.items():
        same(outputs[f"{name}_out"], array)


def test_bfloat16_is_written_as_float32(qtool):
    net = Builder()
    cast = net.Cast(net.input("x", [2]), to=TensorProto.BFLOAT16)
    net.outputs.append(helper.make_tensor_value_info(cast, TensorProto.BFLOAT16, [2]))
    same(qtool.run(net.model(), {"x": np.float32([1.001, -3])})[cast], np.float32([1, -3]))


def test_an_empty_archive_fits_a_model_without_inputs(qtool):
    net = Builder()
    output = net.output(net.Neg(np.float32([2])), 1)
    same(qtool.run(net.model(), {})[output], np.float32([-2]))


def test_sequences_are_unsupported(qtool, folder):
    net = Builder()
    made = net.SequenceConstruct(net.input("x", [1]))
    net.outputs.append(helper.make_tensor_sequence_value_info(made, TensorProto.FLOAT, [1]))
    np.save(folder / "x", np.float32([1]))
    assert Reading(qtool, net.model(), folder, status=4).says(made)


def test_run_does_not_split_what_fits(qtool, folder):
    np.save(folder / "all", SAMPLES)
    (feed,) = Reading(qtool, echo(x=["batch", 2, 3, 5]), folder).feeds
    same(feed["x"], SAMPLES)


def test_a_fixed_batch_takes_several_rows(qtool, folder):
    np.save(folder / "all", SAMPLES)
    reading = Reading(qtool, echo(x=[5, 2, 3, 5]), folder)
    same(reading["x"], SAMPLES[:10])
    assert reading.says("left over")


def test_inputs_are_split_together(qtool, folder):
    model = echo(x=[1, 2, 3, 5], n=(np.int32, ["batch", 1]), rate=(np.int64, []))
    counts = np.arange(12)[:, None]
    np.savez(folder / "all", x=SAMPLES, n=counts, rate=16, label=["text"])
    reading = Reading(qtool, model, folder)
    same(reading["n"], counts.astype(np.int32))
    assert [feed["rate"] for feed in reading.feeds] == [16] * 12
    assert reading.says("passed over", "'label'")
    np.savez(folder / "all", x=SAMPLES, n=counts[:7], rate=16)
    assert Reading(qtool, model, folder, status=3).says("all.npz", "[12, 2, 3, 5]", "[7, 1]")


@pytest.mark.parametrize(
    ("dtype", "arrays", "words"),
    [
        (np.float32, {"x": np.zeros((1, 5))}, ["'x'", "float32 [n, 4]", "float64 [1, 5]"]),
        (np.int64, {"x": np.zeros((1, 4))}, ["int64 [n, 4]", "float64 [1, 4]"]),
        (np.int32, {"x": np.full((1, 4), 2**40)}, ["int32", "1099511627776"]),
        (np.float16, {"x": np.full((1, 4), 1e9)}, ["float16", "1000000000"]),
        (np.float32, {"x": np.full((1, 4), None)}, ["pickled objects"]),
        (np.float32, {"a": np.zeros((1, 4)), "b": np.zeros((1, 4))}, ["'x'", "'a', 'b'"]),
    ],
)
def test_a_misfit_is_explained(qtool, folder, dtype, arrays, words):
    np.savez(folder / "bad", **arrays)
    reading = Reading(qtool, echo(x=(dtype, ["n", 4])), folder, status=3)
    assert reading.says("bad.npz", *words) and not reading.feeds


def test_integers_for_a_float_input_get_a_warning(qtool, folder):
    np.save(folder / "pixels", np.uint8([[0, 255]]))
    reading = Reading(qtool, echo(x=[1, 2]), folder)
    same(reading["x"], np.float32([[0, 255]]))
    assert reading.says("warning", "without scaling")


def test_raw_files_take_a_type_and_shape(qtool, folder):
    SAMPLES.astype(np.float16).tofile(folder / "all.bin")
    model = echo(x=[1, 2, "height", "width"])
    assert Reading(qtool, model, folder, status=2).says("data.raw.shape")
    reading = Reading(qtool, model, folder, raw={"dtype": "float16", "shape": [2, 3, 5]})
    same(reading["x"], SAMPLES.astype(np.float16).astype(np.float32))
    assert Reading(qtool, echo(x=[1, 7]), folder, status=3).says("720 bytes", "multiple of 28")


def test_hidden_and_stray_files_are_passed_over(qtool, folder):
    assert Reading(qtool, MODEL, folder, status=3).says("no data")
    for name in (".hidden.npy", "._00.npy", "notes.txt", "index.csv", "labels.npy", "plot.png"):
        (folder / name).write_text("x")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.npy")
    FORMS["npy"](folder)
    reading = Reading(qtool, MODEL, folder)
    same(reading["x"], SAMPLES)
    assert reading.says("3 stray files", "1 photo, such as plot.png")


def test_skip_bad_counts_and_goes_on(qtool, folder):
    FORMS["npy"](folder)
    np.save(folder / "03", np.zeros(3))
    (folder / "07.npy").write_bytes(b"")
    stopped = Reading(qtool, MODEL, folder, "-j", 4, status=3)
    assert stopped.says("03.npy") and not stopped.feeds
    reading = Reading(qtool, MODEL, folder, "--skip-bad")
    same(reading["x"], np.delete(SAMPLES, [3, 7], axis=0))
    assert reading.says("skipped 2", "03.npy")
    assert Reading(qtool, MODEL, folder / "07.npy", "--skip-bad", status=3).says("no data is left")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_still_right(qtool, folder, save):
    buffer = io.BytesIO()
    save(buffer, x=SAMPLES[:1])
    whole, model, refused = buffer.getvalue(), qtool.save_model(MODEL), 0
    for place in range(0, len(whole), 11):
        flipped = whole[:place] + bytes([whole[place] ^ 0xC4]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            (folder / "bad.npz").write_bytes(damaged)
            reading = Reading(qtool, model, folder, status=None)
            refused += reading.status != 0
            if reading.status:
                assert reading.status in (3, 4) and reading.says("bad.npz")
            else:
                same(reading["x"], SAMPLES[:1])
    assert refused > len(whole) / 11


@pytest.mark.parametrize("shape", [(2**62, 2, 3, 5), (10**9, 2, 3, 5), (13, 2, 3, 5)])
def test_a_header_cannot_claim_more_than_the_file_holds(qtool, folder, shape):
    with (folder / "bad.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(SAMPLES.tobytes())
    assert Reading(qtool, MODEL, folder, status=3).says("bad.npy", "cut short")


def test_a_large_fortran_stack_is_read_in_windows(qtool, folder):
    stack = np.arange(5 * 1100 * 1000, dtype=np.float32).reshape(5, 1100, 1000)
    np.save(folder / "all", np.asfortranarray(stack))
    same(Reading(qtool, echo(x=[1, 1100, 1000]), folder)["x"], stack)


@pytest.mark.parametrize(
    "write",
    [
        write_appended,
        lambda folder: np.savez_compressed(folder / "all", *SAMPLES),
        lambda folder: np.savez(folder / "all", *np.split(SAMPLES, [1, 5])),
        lambda folder: np.savez(folder / "all", SAMPLES, np.arange(12)),
        lambda folder: np.savez(folder / "all", labels=np.arange(12), images=SAMPLES),
        lambda folder: (folder / "all.safetensors").write_bytes(safetensors()),
    ],
)
def test_other_ways_to_save_all_samples(qtool, write):
    (qtool.folder / "data").mkdir()
    write(qtool.folder / "data")
    same(Reading(qtool, MODEL, "data")["x"], SAMPLES)


def test_a_bad_array_among_positional_ones_is_one_bad_sample(qtool):
    np.savez(qtool.folder / "all", *SAMPLES[:5], np.zeros(7), *SAMPLES[5:])
    assert Reading(qtool, MODEL, "all.npz", status=3).says("all.npz, sample 6", "[7]")
    same(Reading(qtool, MODEL, "all.npz", "--skip-bad")["x"], SAMPLES)


def test_an_npy_never_loses_an_array_in_silence(qtool):
    write_appended(qtool.folder)
    os.truncate(qtool.folder / "all.npy", 1500)
    assert Reading(qtool, MODEL, "all.npy", status=3).says("sample 6", "cut short")
    with (qtool.folder / "all.npy").open("wb") as file:
        np.save(file, SAMPLES)
        np.save(file, np.arange(12))
    reading = Reading(qtool, MODEL, "all.npy", "-q")
    same(reading["x"], SAMPLES)
    assert reading.says("only the first")


@pytest.mark.parametrize(
    "entry, cause",
    [
        ({"data_offsets": [8, 9000]}, "damaged"),
        ({"data_offsets": [8, 16]}, "cut short"),
        ({"shape": [-1]}, "damaged"),
        ({"dtype": "F6_E2M3"}, "F6_E2M3"),
    ],
)
def test_a_bad_safetensors_file_is_refused(qtool, entry, cause):
    (qtool.folder / "a.safetensors").write_bytes(safetensors(**entry))
    assert Reading(qtool, MODEL, "a.safetensors", status=3).says("a.safetensors", cause)
