"""Batches to .npz files, one at a time. The binary reads data more than once, so it needs files."""

import logging
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

PathName = str | os.PathLike[str]
Data = PathName | Iterable[Any]


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """What is no array of numbers becomes text, which the binary refuses if an input needs it."""
    if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU or of a type that NumPy lacks
        value = value.detach().cpu()
        value = value.float() if str(value.dtype).endswith("bfloat16") else value
    try:
        array = np.asarray(value)
    except ValueError:
        return np.array("rows of different lengths")
    return np.array(type(value).__name__) if array.dtype.hasobject else array


def holds_arrays(value: Any) -> bool:
    """Tells [images, labels] from a list of numbers, which is an array itself."""
    if isinstance(value, list | tuple):
        return bool(value) and holds_arrays(value[0])
    return isinstance(value, Mapping) or (hasattr(value, "__array__") and not np.isscalar(value))


class BatchWriter:
    """`input_names` is called only once a tuple needs them."""

    def __init__(self, input_names: Callable[[], list[str]]) -> None:
        self.input_names = input_names
        self.has_warned = False

    def by_name(self, batch: Any) -> Mapping[str, Any]:
        if isinstance(batch, Mapping):
            return batch
        if not isinstance(batch, list | tuple) or not holds_arrays(batch):
            return {"arr_0": batch}
        if isinstance(batch[0], Mapping | list | tuple):  # (inputs, labels)
            return self.by_name(batch[0])
        names = self.input_names()[: len(batch)]
        if len(names) > 1 and not self.has_warned:
            self.has_warned = True
            logging.getLogger("qtool").warning(
                "qtool: warning: a tuple's items go to %s, in that order; give dicts to choose",
                ", ".join(map(repr, names)),
            )
        # Only the names of the others are kept, for the binary's note on what it passes over.
        others = dict.fromkeys(f"batch[{index}]" for index in range(len(names), len(batch)))
        return dict(zip(names, batch, strict=False)) | others

    def write(self, batch: Any, path: Path) -> None:
        # numpy.savez cannot take an array that is named "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, value in self.by_name(batch).items():
                undated = zipfile.ZipInfo(f"{name}.npy")  # so that shards see the same files
                with archive.open(undated, "w", force_zip64=True) as member:
                    np.save(member, as_array(value))

    def paths(self, data: Data, folder: Path, limit: int | None = None) -> list[PathName]:
        """The paths that `data` is or holds; or `folder`, with its first `limit` batches."""
        if isinstance(data, str | os.PathLike):
            return [data]
        if isinstance(data, Mapping) or hasattr(data, "__array__"):
            data = [data]
        paths: list[PathName] = []
        count = 0
        folder.mkdir()
        for item in data:
            if isinstance(item, str | os.PathLike):
                paths.append(item)
                continue
            self.write(item, folder / f"{count:09}.npz")
            count += 1
            if count == limit:
                break
        if bool(paths) == bool(count):
            problem = "mixes paths and batches" if count else "is empty, or a used-up iterator"
            raise ValueError(f"`{folder.name}` {problem}")
        return paths or [folder]
