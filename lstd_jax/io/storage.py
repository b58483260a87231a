"""Saving and loading: a zip file of one JSON manifest and NumPy arrays, with no pickle."""

import json
import math
import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lstd_jax.core.arguments import is_traced
from lstd_jax.core.float64 import has_float64
from lstd_jax.core.stored import CLASSES
from lstd_jax.core.tracing import Function
from lstd_jax.features import Custom
from lstd_jax.io import archive, atomic
from lstd_jax.io.encoding import Code, Encoder, build, decode
from lstd_jax.io.migrations import VERSION, migrated
from lstd_jax.io.migrations.records import map_records
from lstd_jax.io.witnesses import parts, require_same_code, witnesses
from lstd_jax.learners.blocks import Stream

__all__ = ["load", "save"]

MAX_BYTES = 16 * 10**9
_MAX_MANIFEST_BYTES = 2**28
_MANIFEST = "manifest.json"


def save(path: str | os.PathLike[str], obj: Any) -> None:
    """Save a value function, learner, learner's state or policy to a file.

    The file is written completely or not at all, and later releases will load it. For your own
    functions and classes, only their arrays are saved, and `load` needs `like` for their code.

    Args:
        path: The file to write.
        obj: The object to save, or a tuple, list or dict of such objects.

    Raises:
        ValueError: If the object cannot be stored or is too large, or if this is called under `jit`
            or `vmap`.
        FileExistsError: If `path` is a file that `save` did not write.

    Example:
        >>> import lstd_jax as lj
        >>> value = lj.ValueFunction(lj.features.OneHot(2), [1.0, 2.0])
        >>> lj.save("value.npz", value)
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"save takes the path first, but got a {type(path).__name__}")
    encoder = Encoder()
    tree = encoder.node(obj)
    if is_traced(encoder.arrays):
        raise ValueError("save cannot run under jit or vmap; return the object and save it outside")
    if encoder.code and not encoder.arrays and "supplied" in tree:
        raise ValueError(f"{obj!r:.80} is code with no arrays, so there is nothing to store")
    arrays = list(map(np.asarray, encoder.arrays))
    for array in arrays:
        if array.dtype.kind not in "biufc":
            raise ValueError(f"arrays of {array.dtype} cannot be stored; cast them to float32")
    _check_size(sum(array.nbytes for array in arrays))
    manifest = {
        "format": "lstd_jax",
        "version": VERSION,
        "arrays": [{"shape": array.shape, "dtype": array.dtype.name} for array in arrays],
        "supplied": [code.describe() for code in encoder.code],
        "witnesses": witnesses(obj) if encoder.code else [],
        "object": tree,
    }

    text = json.dumps(manifest)
    if len(text) > _MAX_MANIFEST_BYTES:
        raise ValueError(
            f"the lists, dicts and strings are too large: {len(text):,} bytes; the limit is "
            f"{_MAX_MANIFEST_BYTES:,}. Store long lists of numbers as arrays"
        )

    target = Path(path).expanduser().resolve()
    _require_ours(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic.replacing(target, target.with_name(".unfinished-*")) as unfinished,
        zipfile.ZipFile(unfinished, "w") as file,
    ):
        # A bare ZipInfo has a fixed date, so equal objects make equal files.
        file.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for index, array in enumerate(arrays):
            with file.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as out:
                np.lib.format.write_array(out, array, allow_pickle=False)


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Load an object that `save` wrote. No code from the file is run.

    Args:
        path: The file to read.
        like: The code that a file cannot hold: your own feature function, kernel, environment or
            optimizer, a tuple of them, or an object built from them, such as the learner. Only its
            code is used. Its arrays are replaced by the saved ones.

    Returns:
        The saved object.

    Raises:
        ValueError: If the file is damaged, is from a newer release, needs `like` or was
            saved with other code than that, or holds a learner's state in float64 while JAX is in
            float32.

    Example:
        >>> import jax.numpy as jnp
        >>> import lstd_jax as lj
        >>> def features(x):
        ...     return jnp.append(x, 1.0)
        >>> lj.save("value.npz", lj.ValueFunction(features, [2.0, 1.0]))
        >>> print(lj.load("value.npz", like=features)([3.0]))
        7.0
    """
    path = Path(path).expanduser()
    with archive.unless_damaged(str(path)):
        file = zipfile.ZipFile(path)
    with file:
        manifest = _read_manifest(file, path)
        with archive.unless_damaged(str(path)):
            declared = [(tuple(a["shape"]), np.dtype(a["dtype"])) for a in manifest["arrays"]]
            size = sum(abs(math.prod(shape)) * dtype.itemsize for shape, dtype in declared)
            wanted = [(str(each["kind"]), int(each["numbers"])) for each in manifest["supplied"]]
        _check_size(size)
        code = _supply(wanted, like, manifest["version"])
        unread, for_jax = set(range(len(declared))), set()

        def array(index: int, device: bool) -> np.ndarray:
            unread.remove(index)
            if device:
                for_jax.add(declared[index][1])
            shape, dtype = archive.declared(file, f"{index}.npy")
            if (shape, dtype.newbyteorder("=")) != declared[index]:
                raise ValueError(f"array {index} is not as the manifest describes it")
            return archive.read_array(file, f"{index}.npy").astype(declared[index][1], copy=False)

        with archive.unless_damaged(str(path)):
            records = decode(manifest["object"], array, code, manifest["version"])
            obj = map_records(build, migrated(records, manifest["version"]))
    _check_features(obj)
    require_same_code(obj, manifest.get("witnesses", []))
    if np.dtype(np.float64) in for_jax:
        _check_precision(obj, path)
    return obj


def _require_ours(path: Path) -> None:
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file:
        start = file.read(128)
    if _MANIFEST.encode() + b'{"format": "lstd_jax"' not in start:
        raise FileExistsError(f"{path} was not written by lj.save; move it, or use another name")


def _read_manifest(file: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    if _MANIFEST not in file.namelist():
        raise ValueError(f"{path} is damaged or was not written by lj.save: it has no {_MANIFEST}")
    with archive.unless_damaged(str(path)), file.open(_MANIFEST) as stream:
        manifest = json.loads(stream.read(_MAX_MANIFEST_BYTES))
        if manifest["format"] != "lstd_jax" or manifest["version"] < 1:
            raise ValueError("its manifest is not that of lj.save")
    if manifest["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {manifest['version']}, which is newer than this release's "
            f"{VERSION}; upgrade lstd_jax"
        )
    return manifest


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the arrays are too large: {size:,} bytes; the limit is {MAX_BYTES:,}")


def _supply(wanted: list[tuple[str, int]], like: Any, version: int) -> list[Code]:
    """For each piece of code that the file lacks, the one of its kind in `like`, in order."""
    if not wanted:
        return []
    encoder = Encoder(version)
    for given in like if type(like) in (tuple, list) else [like]:
        encoder.node(given)
        # A bare function or network is wrapped, as learners and policies wrap it.
        if callable(given) and type(given) not in CLASSES.values():
            encoder.node(Function("like", given))
    kinds = [kind for kind, _ in wanted]
    offered = {kind: [code for code in encoder.code if code.kind == kind] for kind in kinds}
    for kind, codes in offered.items():
        needed = [numbers for other, numbers in wanted if other == kind]
        if len(codes) != len(needed):
            raise ValueError(
                f"the file was saved with your own {kind!r:.80} ({len(needed)} in all), which it "
                f"cannot hold, and `like` has {len(codes)}; pass it, or an object built from it, "
                "as load(path, like=...)"
            )
        if version == VERSION and needed != [len(code.stored) for code in codes]:
            raise ValueError(f"the {kind!r:.80} in `like` has other parameters than the saved one")
    return [offered[kind].pop(0) for kind in kinds]


def _check_features(obj: Any) -> None:
    """As far as shapes can tell, `like` gave the function that was saved."""
    for saved in parts(obj, lambda part: isinstance(part, Custom)):
        if saved.dim is not None and not jax.tree.leaves(saved):
            capacity = Custom(saved.fn.fn, saved.params, dim=saved.dim).capacity
            if capacity != saved.capacity:
                raise ValueError(
                    f"the function in `like` gives {capacity} features, "
                    f"but the saved one gave {saved.capacity}"
                )


def _check_precision(obj: Any, path: Path) -> None:
    if not has_float64():
        cause = f"{path} was saved in float64, but JAX is in float32"
        remedy = 'call jax.config.update("jax_enable_x64", True) first'
        if list(parts(obj, lambda part: isinstance(part, Stream))):
            raise ValueError(f"{cause}, in which the learner cannot continue; {remedy}")
        warnings.warn(f"{cause}, so values lose digits; to keep them, {remedy}", stacklevel=3)
