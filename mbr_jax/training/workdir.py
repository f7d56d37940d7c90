"""The folder of a training run: what run it is, and its checkpoints. All hosts must see the same folder."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from mbr_jax.errors import MbrError, located, parsing
from mbr_jax.files.output import replacing
from mbr_jax.options import changes, check_format
from mbr_jax.training.optimizer import State

RUN_FORMAT = 1
CHECKPOINTS_KEPT = 2
TAKEN = ("model", "model.safetensors", "checkpoints", "checkpoint_*", "log.jsonl", "tensorboard")


def digest(content: Mapping[str, Any] | str) -> str:
    """Stands for named arrays or a text in a run's identity."""
    hashed = hashlib.sha256(content.encode() if isinstance(content, str) else b"")
    for _, array in [] if isinstance(content, str) else sorted(content.items()):
        hashed.update(np.ascontiguousarray(array).view(np.uint8).data)
    return hashed.hexdigest()[:12]


class Workdir:
    def __init__(self, path: str | os.PathLike[str], identity: dict[str, Any]):
        """Only reads. It refuses a folder that holds the work of another `identity`."""
        if "://" in os.fspath(path):
            raise MbrError(f"the work folder must be on a mounted file system, which {path} is not.")
        self.path = Path(path).resolve()
        self.model = self.path / "model"
        self._identity = json.loads(json.dumps(identity))
        self._where = f"work folder {path}"
        self._check()

    @contextlib.contextmanager
    def open(self, agreed: Any) -> Iterator[None]:
        """Leaves only once the last checkpoint is whole. Hosts must have the same `agreed`, as JSON."""
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0:
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.path / "run.lock", blocking=False))
                except filelock.Timeout:
                    raise MbrError(f"{self._where}: another run is using it.") from None
                self._check()
                with replacing(self.path / "run.json") as file:
                    file.write(json.dumps({"run_format": RUN_FORMAT, "settings": self._identity}, indent=2).encode())
            mark = np.uint32(zlib.crc32(json.dumps([self._identity, agreed]).encode()))
            if len(np.unique(multihost_utils.process_allgather(mark))) > 1 or not (self.path / "run.json").exists():
                raise MbrError("all hosts must have the same settings, pass size and data, and share the work folder.")
            options = ocp.CheckpointManagerOptions(max_to_keep=CHECKPOINTS_KEPT, cleanup_tmp_directories=True)
            self._manager = ocp.CheckpointManager(self.path / "checkpoints", options=options)
            try:
                yield
            finally:
                with self._writing():
                    self._manager.close()

    def restore(self, shapes: State) -> tuple[State, dict[str, Any]] | None:
        """The latest state, laid out as `shapes` says, and the progress that was saved with it."""
        step = self._manager.latest_step()
        if step is None:
            return None
        wanted = ocp.args.Composite(state=ocp.args.StandardRestore(shapes._asdict()), progress=ocp.args.JsonRestore())
        try:
            saved = self._manager.restore(step, args=wanted)
        except Exception as error:  # Orbax passes on whatever its storage raises.
            raise MbrError(
                f"{self._where}: checkpoints/{step} cannot be read ({error!s:.200}); "
                "remove it to go on from the one before."
            ) from error
        return State(**saved["state"]), saved["progress"]

    def save(self, state: State, progress: dict[str, Any]) -> None:
        """Writes in the background. A checkpoint gets its name, and older ones go, only when it is whole."""
        contents = ocp.args.Composite(
            state=ocp.args.StandardSave(state._asdict()), progress=ocp.args.JsonSave(progress)
        )
        with self._writing():
            self._manager.save(progress["step"], args=contents, force=True)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # As in reading.
            raise MbrError(
                f"{self._where}: a checkpoint cannot be written ({error!s:.200}); is the disk full? Earlier ones stay."
            ) from error

    def _check(self) -> None:
        has_work = self.model.exists() or any(name.name.isdigit() for name in self.path.glob("checkpoints/*"))
        with located(self._where):
            if self.path.is_file():
                raise MbrError("it is a file.")
            if not (self.path / "run.json").is_file():
                if any(any(self.path.glob(pattern)) for pattern in TAKEN):
                    raise MbrError("it holds the files of something else; choose a new folder.")
            elif has_work:
                with parsing("run.json"):
                    run = json.loads((self.path / "run.json").read_text("utf-8-sig"))
                    check_format("run_format", run["run_format"], RUN_FORMAT)
                    old, new = dict(run["settings"]), self._identity
                if changed := changes(old, new):
                    raise MbrError(
                        f"it belongs to another configuration: {changed}. Restore the settings or choose a new "
                        "folder; --init starts a new run from this one's model."
                    )
