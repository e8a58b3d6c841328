"""Reading and fetching data. CIFAR's files are small ones in its published formats."""

import gzip
import hashlib
import io
import os
import pickle
import shutil
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sequoia import UsageError
from sequoia.envs.supervised.formats import read_cifar_pickle
from sequoia.envs.supervised.published import PUBLISHED
from sequoia.methods import Classifier, RandomMethod, Replay
from sequoia.settings import IncrementalSLSetting
from tests.supervised.toys import IMAGES, NUMBERED, toy, write_idx

#: Debian's dataset-fashion-mnist, which .ci/run installs.
FASHION = Path("/usr/share/datasets/fashion-mnist")
needs_fashion = pytest.mark.skipif(not FASHION.exists(), reason="needs dataset-fashion-mnist")


def cifar_files(name, is_binary):
    fine = np.arange(100, dtype=np.uint8) % PUBLISHED[name].nb_classes
    labels = np.stack([fine // 5, fine] if name == "cifar100" else [fine], 1)
    content = np.hstack([labels, IMAGES.reshape(100, -1)]).tobytes()
    if not is_binary:
        key = b"fine_labels" if name == "cifar100" else b"labels"
        content = pickle.dumps({b"data": IMAGES.reshape(100, -1), key: fine.tolist()}, 4)
    folder = PUBLISHED[name].folders[not is_binary]
    return {f"{folder}/{each}{'.bin' * is_binary}": content for each in PUBLISHED[name].batches}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def write_archive(path, files):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


def load(name, folder):
    return IncrementalSLSetting(dataset=name, data_dir=folder).data


@needs_fashion
def test_fashion_mnist_has_its_published_figures():
    data = load("fashion_mnist", FASHION)
    assert data.train.y.bincount().tolist() == [6000] * 10
    assert data.train.y[:5].tolist() == [9, 0, 0, 3, 0]
    assert data.train.x.sum() / data.train.x.numel() / 255 == pytest.approx(0.2860, abs=1e-4)
    assert (data.test.x.shape, data.notes) == ((10_000, 1, 28, 28), ())


@needs_fashion
def test_on_fashion_mnist_replay_keeps_what_fine_tuning_loses():
    options = {"data_dir": FASHION, "batch_size": 64, "nb_tasks": 2, "increment": 2}
    setting = IncrementalSLSetting(dataset="fashion_mnist", device="cpu", **options)
    plain, replayed = (setting.apply(Classifier(strategies=x)) for x in ([], [Replay()]))
    assert plain.objective_matrix[0][0] > 0.95
    assert plain.objective_matrix[1][0] < 0.05
    assert replayed.objective > 0.85


@needs_fashion
def test_a_whole_file_with_other_content_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"train-images.*of another data set"):
        load("mnist", FASHION)
    shutil.copytree(FASHION, tmp_path, dirs_exist_ok=True)
    labels = gzip.decompress((FASHION / "train-labels-idx1-ubyte.gz").read_bytes())
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(labels[:-1] + bytes([(labels[-1] + 1) % 10]))
    with pytest.raises(UsageError, match=r"train-labels-idx1-ubyte cannot.*corrupt"):
        load("fashion_mnist", tmp_path)


@pytest.mark.parametrize(("place", "suffix"), [(".", ".gz"), ("mnist", ""), ("MNIST/raw", "")])
def test_idx_files_are_found_and_a_subset_is_noted(tmp_path, monkeypatch, place, suffix):
    write_idx(tmp_path / place, suffix)
    monkeypatch.setenv("SEQUOIA_DATA_DIR", str(tmp_path))
    setting = IncrementalSLSetting()
    assert np.array_equal(setting.data.test.x[:, 0], IMAGES[20:30, 0])
    with pytest.warns(UserWarning, match="have 20 training and 10 test"):
        assert "60,000" in setting.apply(RandomMethod()).notes[0]


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".gz", Path.unlink, "is missing. Fetch it from"),
        (".gz", lambda path: os.truncate(path, 500), "ended before.*Fetch it again"),
        (".gz", lambda path: path.write_text("<html>"), "Not a gzipped file"),
        ("", lambda path: os.truncate(path, 500), "has 500 bytes, and its header announces 10,256"),
        ("", lambda path: path.write_bytes(b""), "does not begin as"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, suffix, damage, message):
    damage(write_idx(tmp_path, suffix) / f"t10k-images-idx3-ubyte{suffix}")
    with pytest.raises(UsageError, match=f"t10k-images-idx3-ubyte.*{message}"):
        load("mnist", tmp_path)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_is_read_in_each_of_its_forms(tmp_path, name, is_binary, is_packed):
    archive = f"cifar-{name[5:]}-{'binary' if is_binary else 'python'}.tar.gz"
    write, place = (write_archive, tmp_path / archive) if is_packed else (write_files, tmp_path)
    write(place, cifar_files(name, is_binary))
    data = load(name, tmp_path)
    assert np.array_equal(data.train.x[-100:], IMAGES)
    assert data.test.y.tolist() == [each % int(name[5:]) for each in range(100)]
    assert len(data.train.y) == (500 if name == "cifar10" else 100)


def test_a_cut_or_incomplete_cifar_is_named(tmp_path):
    files, archive = cifar_files("cifar100", True), tmp_path / "cifar-100-binary.tar.gz"
    write_archive(archive, dict(list(files.items())[:1]))
    with pytest.raises(UsageError, match="it lacks test"):
        load("cifar100", tmp_path)
    write_archive(archive, files)
    os.truncate(archive, archive.stat().st_size - 4)
    with pytest.raises(UsageError, match=r"binary\.tar\.gz cannot be read"):
        load("cifar100", tmp_path)
    write_files(tmp_path, {name: content[:-1] for name, content in files.items()})
    with pytest.raises(UsageError, match=r"train\.bin cannot.*no whole number"):
        load("cifar100", tmp_path)


def test_nothing_in_a_pickle_is_run(tmp_path):
    class Making:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_files(tmp_path, dict.fromkeys(cifar_files("cifar100", False), pickle.dumps(Making())))
    with pytest.raises(UsageError, match=r"asks to run posix\.mkdir"):
        load("cifar100", tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = write_idx(tmp_path / "served")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sums = [(x.name, hashlib.sha256(x.read_bytes()).hexdigest()) for x in folder.iterdir()]
        url = f"http://127.0.0.1:{server.server_port}/"
        mnist = replace(PUBLISHED["mnist"], url=url, downloads=tuple(sorted(sums)))
        monkeypatch.setitem(PUBLISHED, "mnist", mnist)
        yield folder
        server.shutdown()


def test_a_download_is_checked_and_goes_on_where_it_failed(served, tmp_path, capsys):
    last, folder = served / "train-labels-idx1-ubyte.gz", tmp_path / "data"
    content = last.read_bytes()
    for damage, message in (
        (partial(last.write_bytes, content[:-1]), "checksum"),
        (last.unlink, "not found"),
    ):
        damage()
        with pytest.raises(UsageError, match=f"{last.name} is missing.*{message}.*yourself into"):
            load("mnist", folder)
        assert not list(folder.glob("mnist/*train-labels*"))
    last.write_bytes(content)
    assert "10.3/10.3 kB" in capsys.readouterr().err
    assert len(load("mnist", folder).train.y) == 20
    load("mnist", folder)
    assert capsys.readouterr().err.count("Downloading") == 1


def test_ones_own_images_are_served_from_0_to_1():
    images = [(Image.fromarray(x[0]), np.int64(at % 2)) for at, x in enumerate(IMAGES[:8])]
    seen = []

    class Looking(RandomMethod):
        def get_actions(self, observations, action_space):
            seen.append(observations.x)
            return super().get_actions(observations, action_space)

    toy(dataset=(images[:6], images[6:]), nb_tasks=1).apply(Looking())
    assert seen[0].sum() == pytest.approx(IMAGES[6:8, 0].sum() / 255)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (torch.zeros(3), "example 1 must be an array and a class"),
        ((torch.zeros(3), "cat"), "example 1 must be an array and a class"),
        ((torch.zeros(3), 0.5), "example 1 must be an array and a class"),
        ((torch.zeros(3), -1), "example 1 must be an array and a class"),
        ((torch.zeros(4), 1), r"example 1 is float32 of shape \[4\]"),
        ((torch.full((3,), torch.nan), 1), "example 1 is not finite"),
        ((torch.zeros(3), 6), "class 6 has test examples, and none"),
        ((torch.zeros(3), 1), "class 2 has no test example"),
    ],
)
def test_a_wrong_example_is_named(odd, message):
    with pytest.raises(UsageError, match=message):
        toy(dataset=(NUMBERED[0], [(torch.ones(3), 0), odd]))


def test_a_test_set_that_repeats_the_training_set_is_noted():
    assert toy(dataset=NUMBERED).data.notes == ()
    (note,) = toy(dataset=(NUMBERED[0], NUMBERED[0])).data.notes
    assert note.startswith("73 of the 73 test examples are training examples")


def test_a_pickled_array_that_lies_column_by_column_reads_the_same():
    batch = {b"data": np.asfortranarray(IMAGES.reshape(100, -1)), b"labels": [0] * 100}
    assert (read_cifar_pickle(pickle.dumps(batch, 4))[0] == IMAGES).all()
