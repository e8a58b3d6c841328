"""The published data sets: where their files lie, and whether those are whole."""

import gzip
import hashlib
import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sequoia.core.errors import UsageError
from sequoia.envs.supervised.formats import read_cifar_binary, read_cifar_pickle, read_idx

#: Training images and classes, then test images and classes.
Arrays = tuple[np.ndarray, ...]
_IDX_FILES = tuple(
    f"{split}-{part}-ubyte"
    for split in ("train", "t10k")
    for part in ("images-idx3", "labels-idx1")
)


def data_folder(given: str | Path | None) -> Path:
    chosen = given or os.environ.get("SEQUOIA_DATA_DIR") or "~/.cache/sequoia/data"
    return Path(os.path.expanduser(chosen)).absolute()


@dataclass(frozen=True, kw_only=True)
class Published:
    """A data set's makers' files."""

    name: str
    url: str
    nb_classes: int
    #: The examples for training and for testing.
    sizes: tuple[int, int]
    #: The SHA-256 of each file that is downloaded.
    downloads: tuple[tuple[str, str], ...]

    def find(self, folder: Path) -> list[Path]:
        """Return its files in `folder`, or nothing if none is there."""
        raise NotImplementedError

    def read(self, files: list[Path]) -> Arrays:
        raise NotImplementedError

    def fetch(self, folder: Path) -> list[Path]:
        """Return its files, after a download into `folder`/NAME if there is need."""
        own, found = folder / self.name, self.find(folder)
        if not found or (found[0].parent == own and not all(each.is_file() for each in found)):
            from sequoia.envs.supervised.download import download

            for name, sha256 in self.downloads:
                download(self.url + name, sha256, own / name)
        found = self.find(folder)
        for path in found:
            if not path.is_file():
                raise UsageError(f"{path} is missing. Fetch it from {self.url}")
        return found

    @contextmanager
    def _naming(self, file: object) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError, zlib.error, tarfile.TarError) as error:
            raise UsageError(
                f"{file} cannot be read as {self.name}: {str(error).rstrip('.')}. Fetch it again "
                f"from {self.url}, or give an empty data_dir to have it downloaded."
            ) from None

    def _check_classes(self, classes: np.ndarray) -> None:
        if not len(classes) or classes.max() >= self.nb_classes:
            raise ValueError(f"its classes are not from 0 to {self.nb_classes - 1}")


@dataclass(frozen=True, kw_only=True)
class Idx(Published):
    """Four IDX files, gzipped or not."""

    #: Where torchvision puts them.
    subfolder: str
    #: How the SHA-256 of each begins, unzipped. Mirrors zip them anew.
    contents: tuple[str, ...]

    def find(self, folder: Path) -> list[Path]:
        for place in (folder / self.name, folder / self.subfolder, folder):
            plain = [place / name for name in _IDX_FILES]
            files = [each if each.is_file() else each.with_suffix(".gz") for each in plain]
            if any(each.is_file() for each in files):
                return files
        return []

    def read(self, files: list[Path]) -> Arrays:
        arrays: list[np.ndarray] = []
        for index, path in enumerate(files):
            with self._naming(path):
                content = path.read_bytes()
                content = gzip.decompress(content) if path.suffix == ".gz" else content
                array = read_idx(content, dimensions=1 if index % 2 else 3)
                digest = hashlib.sha256(content).hexdigest()
                # A file of another length is a subset that somebody meant, and gets a note.
                is_whole = len(array) == self.sizes[index // 2]
                if is_whole and not digest.startswith(self.contents[index]):
                    raise ValueError("it is corrupt, or of another data set with these file names")
                if index % 2:
                    self._check_classes(array)
                    if len(array) != len(arrays[-1]):
                        raise ValueError(f"it labels {len(array):,} of {len(arrays[-1]):,} images")
                arrays.append(array if index % 2 else array[:, None])
        return tuple(arrays)


@dataclass(frozen=True, kw_only=True)
class Cifar(Published):
    """The binary or the Python version, as an archive or unpacked."""

    #: The folder that each version unpacks to.
    folders: tuple[str, str]
    #: Without the binary version's .bin. The last is the test's.
    batches: tuple[str, ...]

    def find(self, folder: Path) -> list[Path]:
        archive = self.downloads[0][0]
        for place in (folder / self.name, folder):
            for inner, suffix in zip(self.folders, (".bin", ""), strict=True):
                for unpacked in (place / inner, place):
                    files = [unpacked / f"{name}{suffix}" for name in self.batches]
                    if any(each.is_file() for each in files):
                        return files
            for path in (place / archive, place / archive.replace("binary", "python")):
                if path.is_file():
                    return [path]
        return []

    def read(self, files: list[Path]) -> Arrays:
        parts = {}
        for path, content in self._contents(files):
            with self._naming(path):
                if path.suffix == ".bin":
                    images, classes = read_cifar_binary(content, 1 + (self.nb_classes > 10))
                else:
                    images, classes = read_cifar_pickle(content)
                self._check_classes(classes)
                parts[path.stem] = images, classes
        with self._naming(files[0]):
            if lacking := [name for name in self.batches if name not in parts]:
                raise ValueError(f"it lacks {lacking[0]}")
        *training, test = (parts[name] for name in self.batches)
        return *map(np.concatenate, zip(*training, strict=True)), *test

    def _contents(self, files: list[Path]) -> list[tuple[Path, bytes]]:
        """Read an archive in memory, so that its names write nothing to the disk."""
        contents = []
        for path in files:
            with self._naming(path):
                if path.suffix != ".gz":
                    contents.append((path, path.read_bytes()))
                    continue
                with gzip.open(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
                    for member in archive:
                        if member.isfile() and Path(member.name).stem in self.batches:
                            content = archive.extractfile(member).read()  # type: ignore[union-attr]
                            contents.append((path / Path(member.name).name, content))
                    # Its checksum comes last.
                    file.read()
        return contents


def _gzipped(*digests: str) -> tuple[tuple[str, str], ...]:
    return tuple(zip((f"{name}.gz" for name in _IDX_FILES), digests, strict=True))


_TORONTO = "https://www.cs.toronto.edu/~kriz/"
_ALL = (
    Idx(
        name="mnist",
        # The makers' own server no longer has them.
        url="https://ossci-datasets.s3.amazonaws.com/mnist/",
        nb_classes=10,
        sizes=(60_000, 10_000),
        downloads=_gzipped(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        subfolder="MNIST/raw",
        contents=("ba891046e6505d7a", "65a50cbbf4e906d7", "0fa7898d509279e4", "ff7bcfd416de3373"),
    ),
    Idx(
        name="fashion_mnist",
        url="https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
        nb_classes=10,
        sizes=(60_000, 10_000),
        downloads=_gzipped(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        subfolder="FashionMNIST/raw",
        contents=("c59f468a2f672dc8", "bad3541b69d91243", "5b4141f0afbad91e", "0402a96d92fd2663"),
    ),
    Cifar(
        name="cifar10",
        url=_TORONTO,
        nb_classes=10,
        sizes=(50_000, 10_000),
        downloads=(
            (
                "cifar-10-binary.tar.gz",
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
        folders=("cifar-10-batches-bin", "cifar-10-batches-py"),
        batches=(*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"),
    ),
    Cifar(
        name="cifar100",
        url=_TORONTO,
        nb_classes=100,
        sizes=(50_000, 10_000),
        downloads=(
            (
                "cifar-100-binary.tar.gz",
                "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            ),
        ),
        folders=("cifar-100-binary", "cifar-100-python"),
        batches=("train", "test"),
    ),
)
PUBLISHED: dict[str, Published] = {each.name: each for each in _ALL}
