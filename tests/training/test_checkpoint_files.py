import json
import os
import pickle
import random
import struct
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import mushin_py as mu
from mushin_py import nn

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def write_by_hand(path, dtype, shape, data, size=None):
    """One tensor, called `w`. With `size`, its bytes are a hole in the file."""
    size = size or len(data)
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    os.truncate(path, 8 + len(header) + size)


def test_every_type_and_shape_comes_back_with_the_same_bits(path):
    arrays = {
        "single": np.array([[np.nan, -0.0], [np.inf, 1e-45]], np.float32),
        "double": np.array(1 + 2.0**-52),
        "wide": np.array([-(2**63), 2**63 - 1]),
        "narrow": np.array([7], np.int32),
        'a "name"/ünicode': np.array([True, False]),
        "empty": np.zeros((0, 3), np.float32),
    }
    mu.save({name: mu.Constant(array, array.dtype) for name, array in arrays.items()}, path)
    loaded = mu.load(str(path))
    assert {type(tensor) for tensor in loaded.values()} == {mu.Constant}
    for found in (
        {name: tensor.numpy() for name, tensor in loaded.items()},
        safetensors.numpy.load_file(path),
    ):
        assert found.keys() == arrays.keys()
        for name, array in arrays.items():
            assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
            assert found[name].tobytes() == array.tobytes()
    assert safetensors.safe_open(path, "numpy").metadata() == {"mushin_format": "1"}


def test_views_pending_results_arrays_and_numbers_are_saved(path):
    array = np.arange(6.0).reshape(2, 3)
    weight = mu.Variable(array)
    mu.save(
        {"view": weight.T, "sum": weight + 1, "array": array.astype(">f8").T, "rate": 0.1, "epoch": 3}, path
    )
    assert {name: tensor.tolist() for name, tensor in mu.load(path).items()} == {
        "view": array.T.tolist(),
        "sum": (array + 1).tolist(),
        "array": array.T.tolist(),
        "rate": 0.1,
        "epoch": 3,
    }


@pytest.mark.parametrize(
    ("dtype", "data", "loaded", "expected"),
    [
        ("BF16", struct.pack("<3H", 0x3FC0, 0xC000, 0x4980), mu.float32, [1.5, -2, 1048576]),
        ("F16", struct.pack("<2e", 65504, 2.0**-24), mu.float32, [65504, 2.0**-24]),
        ("F64", struct.pack("<d", 0.1), mu.float64, [0.1]),
        ("U8", bytes([255]), mu.int32, [255]),
        ("I8", bytes([255]), mu.int32, [-1]),
        ("I16", struct.pack("<h", -300), mu.int32, [-300]),
        ("U32", struct.pack("<I", 2**32 - 1), mu.int64, [2**32 - 1]),
        ("U64", struct.pack("<Q", 2**63 - 1), mu.int64, [2**63 - 1]),
        ("BOOL", bytes([0, 1]), mu.bool, [False, True]),
    ],
)
def test_types_from_elsewhere(path, dtype, data, loaded, expected):
    write_by_hand(path, dtype, [len(expected)], data)
    tensor = mu.load(path)["w"]
    assert (tensor.dtype, tensor.tolist()) == (loaded, expected)


def test_the_libraries_are_imported_on_use_and_bfloat16_needs_no_import_by_the_user(path):
    write_by_hand(path, "BF16", [], struct.pack("<H", 0x3FC0))
    script = """
import sys, mushin_py as mu
print({"safetensors", "ml_dtypes"} & set(sys.modules), mu.load(sys.argv[1])["w"].item())"""
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "set() 1.5"


def test_tied_weights_cross_to_and_from_pytorch(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_model

    theirs = torch.nn.ModuleDict({"table": torch.nn.Embedding(5, 3), "head": torch.nn.Linear(3, 5)})
    theirs.head.weight = theirs.table.weight
    save_model(theirs, path)
    ours = nn.Module()
    ours.table, ours.head = nn.Embedding(5, 3), nn.Linear(3, 5)
    ours.load_state_dict(mu.load(path))
    assert ours.head.weight.tolist() == ours.table.weight.tolist() == theirs.table.weight.tolist()

    ours.head.weight = ours.table.weight
    ours.table.weight.assign(np.ones((5, 3)))
    mu.save(ours.state_dict(), path)
    theirs.load_state_dict(load_file(path))
    assert theirs.head.weight.tolist() == np.ones((5, 3)).tolist()


@pytest.mark.parametrize(
    ("version", "message"),
    [("2", "version 2, and this mushin-py reads up to version 1: upgrade"), ("one", "'one'")],
)
def test_an_unknown_format_version(path, version, message):
    safetensors.numpy.save_file({"w": np.ones(2)}, path, {"mushin_format": version})
    with pytest.raises(mu.CheckpointError, match=message):
        mu.load(path)


def test_a_file_cut_at_any_byte_is_called_truncated(path):
    mu.save({"w": np.ones(3)}, path)
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(mu.CheckpointError, match=r"it is (a )?truncated" if length else "it is empty"):
            mu.load(path)


class MakesAFolder:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickle_is_named_and_never_run(path, protocol, zipped):
    path.write_bytes(pickled := pickle.dumps({"w": MakesAFolder(str(path.parent / "ran"))}, protocol))
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", pickled)
    with pytest.raises(
        mu.CheckpointError, match="a pickle" if zipped or protocol > 1 else "not a safetensors"
    ):
        mu.load(path)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda path: path.write_text("<!DOCTYPE html><title>404</title>"), "web page"),
        (lambda path: path.write_text("weight,bias\n1,2\n"), "not a safetensors file"),
        (lambda path: path.mkdir(), "it is a folder"),
        (lambda path: write_by_hand(path, "F32", [3], bytes(8)), "damaged"),
        (lambda path: write_by_hand(path, "F8_E4M3", [1], bytes(1)), "w is F8_E4M3"),
        (lambda path: write_by_hand(path, "U64", [1], b"\xff" * 8), "w: .* does not fit in int64"),
        (lambda path: write_by_hand(path, "F32", [1] * 100, bytes(4)), "w: "),
        pytest.param(lambda path: os.mkfifo(path), "not a regular file", marks=posix_only),
    ],
)
def test_other_files_are_named(path, write, message):
    write(path)
    with pytest.raises(mu.CheckpointError, match=f"cannot load .*weights.safetensors: .*{message}"):
        mu.load(path)


def test_a_missing_file(path):
    with pytest.raises(FileNotFoundError):
        mu.load(path)


@posix_only
def test_the_size_limit_counts_the_bytes_after_loading(path):
    write_by_hand(path, "F16", [2**32 + 1], b"", size=2**33 + 2)
    with pytest.raises(mu.CheckpointError, match="17,179,869,188 bytes, and the limit is 17,179,869,184"):
        mu.load(path)
    write_by_hand(path, "F16", [2], bytes(4))
    assert mu.load(path, max_bytes=8)["w"].tolist() == [0, 0]
    with pytest.raises(mu.CheckpointError, match="max_bytes"):
        mu.load(path, max_bytes=7)


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        (lambda: nn.Linear(1, 1), TypeError, "state_dict"),
        (lambda: {"model": {"w": 1}}, TypeError, "save_checkpoint"),
        (lambda: {1: 1}, TypeError, "strings"),
        (lambda: {"__metadata__": 1}, ValueError, "keeps that name"),
        (lambda: {"note": "text"}, mu.DTypeError, "cannot save 'note'"),
        (lambda: {"w": mu.Constant([1.0])[mu.Constant([3])]}, IndexError, "3"),
    ],
)
def test_a_bad_state_leaves_the_previous_file(path, state, error, message):
    mu.save({"w": 1}, path)
    with pytest.raises(error, match=message):
        mu.save(state(), path)
    assert mu.load(path)["w"].item() == 1


def test_a_bad_destination(tmp_path):
    with pytest.raises(mu.CheckpointError, match="there is no folder"):
        mu.save({}, tmp_path / "absent" / "file")
    with pytest.raises(mu.CheckpointError, match="it is a folder"):
        mu.save({}, tmp_path)
    assert os.listdir(tmp_path) == []


@posix_only
def test_links_and_permissions_are_kept(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("latest")
    ordinary.touch()
    mu.save({"w": 1}, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    mu.save({"w": 2}, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, mu.load(path)["w"].item()) == (True, 0o640, 2)


@posix_only
def test_a_write_that_runs_out_of_room_leaves_the_previous_file(path):
    mu.save({"w": 1}, path)
    script = """
import resource, sys, numpy as np, mushin_py as mu
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
mu.save({"w": np.ones(10_000)}, sys.argv[1])"""
    result = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert "CheckpointError: cannot save" in result.stderr
    assert (mu.load(path)["w"].item(), os.listdir(path.parent)) == (1, [path.name])


@posix_only
def test_kills_during_a_save_never_lose_the_file(path):
    script = """
import itertools, sys, numpy as np, mushin_py as mu
for count in itertools.count():
    mu.save({"count": count, "w": np.full(2_000_000, count)}, sys.argv[1])
    print(flush=True)"""

    def leftovers():
        return set(path.parent.iterdir()) - {path}

    wanted, delays = int(os.environ.get("MUSHIN_TEST_KILLS", 4)), random.Random(0)
    # A kill that lands within a save leaves its scratch folder, and only those count.
    for _ in range(20 * wanted):
        before = leftovers()
        if len(before) == wanted:
            break
        with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as writer:
            assert writer.stdout.readline()
            while leftovers() == before and writer.poll() is None:
                time.sleep(0.0005)
            time.sleep(delays.uniform(0, 0.02))
            writer.kill()
        state = mu.load(path)
        np.testing.assert_array_equal(state["w"].numpy(), np.full(2_000_000, state["count"].item()))
    fresh, *abandoned = leftovers()
    assert len(abandoned) == wanted - 1

    for folder in abandoned:
        for entry in [*folder.iterdir(), folder]:
            os.utime(entry, (0, 0))
    mu.save({}, path)
    assert leftovers() == {fresh}
