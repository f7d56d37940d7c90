"""Finding a checkpoint's files: in a folder, in a zip archive, or on the Hugging Face Hub."""

import dataclasses
import json
import os
import re
import zipfile
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath
from typing import Any

from mbr_jax.errors import MbrError, parsing
from mbr_jax.progress import logger

CONFIGS = ("bleurt_config.json", "config.json")
TOKENIZERS = ("spiece.model", "spm.model", "sentencepiece.model", "vocab.txt", "tokenizer.json")
SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


@dataclasses.dataclass(frozen=True)
class Folder:
    name: str
    """As the user gave it."""
    root: Traversable

    def has(self, *names: str) -> bool:
        return any((self.root / name).is_file() for name in names)

    def file(self, *names: str) -> Traversable:
        """The first of `names` that exists."""
        for name in names:
            if self.has(name):
                return self.root / name
        raise MbrError(f"it has no {' or '.join(names)}; the checkpoint is incomplete or of another kind.")

    def json(self, name: str) -> dict[str, Any]:
        with parsing(name):
            return dict(json.loads(self.file(name).read_text("utf-8-sig")))


def find_folder(checkpoint: str | os.PathLike[str]) -> Folder:
    """A local path wins over a hub id of the same name."""
    name = str(checkpoint)
    path = Path(name).expanduser()
    if path.is_dir():
        return Folder(name, path)
    if path.is_file() and path.suffix == ".zip":
        return Folder(name, _inside_zip(path))
    if path.exists():
        raise MbrError("this is a single file; give the folder that holds it and its configuration.")
    if not isinstance(checkpoint, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise MbrError("there is no such folder; give a checkpoint's folder or its id on the hub.")
    return _from_hub(name)


def _inside_zip(path: Path) -> Traversable:
    with parsing(path.name):
        archive = zipfile.ZipFile(path)
    roots = {name.parent for name in map(PurePosixPath, archive.namelist()) if name.name in CONFIGS}
    if len(roots) != 1:
        raise MbrError(f"the archive holds {len(roots)} checkpoints, not one; unpack it and give the folder.")
    return zipfile.Path(archive, "".join(f"{part}/" for part in roots.pop().parts))


def _is_complete(folder: Folder) -> bool:
    weights = [name for name in SAFETENSORS + PICKLES if folder.has(name)]
    if weights and weights[0].endswith(".json"):
        weights = list(folder.json(weights[0]).get("weight_map", {}).values())
    return bool(weights) and all(map(folder.has, weights)) and folder.has(*CONFIGS) and folder.has(*TOKENIZERS)


def _from_hub(name: str) -> Folder:
    """A complete copy in the hub's cache is used without asking the network."""
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _is_complete(cached := Folder(name, Path(config).parent)):
            return cached
        safe = set(SAFETENSORS) & set(hub.list_repo_files(name))
        weights = [*SAFETENSORS, "model-*.safetensors"] if safe else [*PICKLES, "pytorch_model-*.bin"]
        logger.info("Downloading %s", name)
        wanted = ["config.json", "tokenizer_config.json", *TOKENIZERS, *weights]
        return Folder(name, Path(str(hub.snapshot_download(name, allow_patterns=wanted))))
    except Exception as error:  # The hub passes on the exceptions of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0]
        raise MbrError(
            f"there is no such folder, and the Hugging Face Hub did not supply it ({cause}). Check the name and "
            "the connection, run `hf auth login` if the model is gated, or download it and give its folder."
        ) from error
