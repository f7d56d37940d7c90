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

CONFIGS = ("bleurt_config.json", "config.json", "hparams.yaml")
SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")

Part = tuple[str, ...]
"""Something that a checkpoint needs, as the alternative files that supply it. A space joins files that go together."""
CONFIG: Part = ("config.json",)
WEIGHTS: Part = SAFETENSORS + PICKLES
TOKENIZER: Part = (
    "tokenizer.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
    "vocab.txt",
    "vocab.json merges.txt",
    "source.spm target.spm vocab.json",
)
OPTIONAL = ("tokenizer_config.json", "generation_config.json", "added_tokens.json", "target_vocab.json")


@dataclasses.dataclass(frozen=True)
class Folder:
    name: str
    """As the user gave it."""
    root: Traversable

    def has(self, *names: str) -> bool:
        return any((self.root / name).is_file() for name in names)

    def supplies(self, part: Part) -> bool:
        return any(all(map(self.has, files.split())) for files in part)

    def file(self, *names: str) -> Traversable:
        """The first of `names` that exists."""
        for name in names:
            if self.has(name):
                return self.root / name
        raise MbrError(f"it has no {' or '.join(names)}; the checkpoint is incomplete or of another kind.")

    def json(self, name: str) -> dict[str, Any]:
        with parsing(name):
            return dict(json.loads(self.file(name).read_text("utf-8-sig")))


def find_folder(checkpoint: str | os.PathLike[str], parts: tuple[Part, ...] = (CONFIG, TOKENIZER, WEIGHTS)) -> Folder:
    """A local path wins over a hub id of the same name. From the hub, only `parts` are fetched."""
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
    return _from_hub(name, parts)


def best_of_run(folder: Folder) -> Folder:
    """The model in a work folder. Any other folder is itself."""
    model = dataclasses.replace(folder, root=folder.root / "model")
    if folder.has("run.json") and model.has("config.json"):
        return model
    if folder.has("run.json") and not folder.has(*CONFIGS):
        raise MbrError("this run has not reached its first checkpoint yet.")
    return folder


def find_base(folder: Folder, name: str, given: str | os.PathLike[str] | None, parts: tuple[Part, ...]) -> Folder:
    """The `parts` that a checkpoint borrows from the model `name`: where `given`, in or beside it, or by that name."""
    if given:
        return find_folder(given, parts)
    places = [folder]
    if isinstance(folder.root, Path):
        places.append(Folder(name, folder.root.resolve().parent / PurePosixPath(name).name))
    return next((place for place in places if all(map(place.supplies, parts))), None) or find_folder(name, parts)


def _inside_zip(path: Path) -> Traversable:
    with parsing(path.name):
        archive = zipfile.ZipFile(path)
    roots = {name.parent for name in map(PurePosixPath, archive.namelist()) if name.name in CONFIGS}
    if len(roots) != 1:
        raise MbrError(f"the archive holds {len(roots)} checkpoints, not one; unpack it and give the folder.")
    return zipfile.Path(archive, "".join(f"{part}/" for part in roots.pop().parts))


def _is_complete(folder: Folder, parts: tuple[Part, ...]) -> bool:
    if not all(map(folder.supplies, parts)):
        return False
    if WEIGHTS in parts and (index := folder.file(*WEIGHTS).name).endswith(".json"):
        shards = folder.json(index).get("weight_map", {}).values()
        return bool(shards) and all(map(folder.has, shards))
    return True


def _from_hub(name: str, parts: tuple[Part, ...]) -> Folder:
    """A complete copy in the hub's cache is used without asking the network."""
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError

    try:
        for files in parts[0]:
            found = hub.try_to_load_from_cache(name, files.split()[0])
            if isinstance(found, str) and _is_complete(cached := Folder(name, Path(found).parent), parts):
                return cached
        listed = set(hub.list_repo_files(name))
        logger.info("Downloading %s", name)
        # The large files come last, so that a copy which has them has the optional ones too.
        small = [*OPTIONAL, *(file for part in parts if part != WEIGHTS for files in part for file in files.split())]
        root = hub.snapshot_download(name, allow_patterns=small)
        if WEIGHTS in parts:
            safe = listed.intersection(SAFETENSORS)
            weights = [*SAFETENSORS, "model-*.safetensors"] if safe else [*PICKLES, "pytorch_model-*.bin"]
            root = hub.snapshot_download(name, allow_patterns=weights)
        return Folder(name, Path(str(root)))
    except GatedRepoError as error:
        raise MbrError(
            f"it is gated. Accept its terms at https://huggingface.co/{name} and run `hf auth login`, "
            "or download it elsewhere and give its folder."
        ) from error
    except Exception as error:  # The hub passes on the exceptions of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0]
        raise MbrError(
            f"there is no such folder, and the Hugging Face Hub did not supply it ({cause}). Check the name and "
            "the connection, run `hf auth login` if the model is gated, or download it and give its folder."
        ) from error
