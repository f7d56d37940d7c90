"""A run's settings in groups. Each is named after what receives it, in flags and in gin alike."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mbr_jax.errors import MbrError
from mbr_jax.options import Decoding, Generation, check_choice, check_switch

GROUPS = (
    *("files", "load_model", "sample", "load_utility", "decode", "prepare", "select", "network", "train", "hosts"),
    *("synthesize", "pretrain", "finetune", "distill", "evaluate"),
)
FORMATS = ("text", "jsonl")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files:
    """What a command reads and writes. Each field is the flag of the same name."""

    input: Sequence[str] = ()
    output: str | None = None
    format: str | None = None
    num_candidates: int | None = None
    source: str | None = None
    log_probs: str | None = None
    pseudo_references: Sequence[str] = ()
    num_references: int | None = None
    references: Sequence[str] = ()
    corpus: bool = False
    save_pools: str | None = None
    save_matrix: str | None = None

    def __post_init__(self) -> None:
        for name in ("input", "pseudo_references", "references"):
            if isinstance(paths := getattr(self, name), str):
                object.__setattr__(self, name, [paths])
        if not self.input:
            raise MbrError("name an input file, or - for standard input.")
        check_switch("corpus", self.corpus)
        if self.format is not None:
            check_choice("format", self.format, FORMATS)
        for path in (*self.inputs, *self.outputs):
            if not isinstance(path, str | None) or path == "":
                raise MbrError(f"{path!r} is not the name of a file.")
        if self.inputs.count("-") > 1:
            raise MbrError("only one of the files can be standard input.")
        if "-" in (self.save_pools, self.save_matrix):
            raise MbrError("only the results can go to standard output; name a file to save to.")

    @property
    def inputs(self) -> list[str | None]:
        return [*self.input, self.source, self.log_probs, *self.pseudo_references, *self.references]

    @property
    def outputs(self) -> list[str | None]:
        return [self.output, self.save_pools, self.save_matrix]

    @property
    def only_input(self) -> str:
        if len(self.input) > 1:
            raise MbrError(f"this command reads one input file, not {len(self.input)}.")
        return self.input[0]


@dataclasses.dataclass(frozen=True)
class Settings:
    files: Files
    model: dict[str, Any]
    generation: Generation
    utility: dict[str, Any]
    decoding: Decoding

    @property
    def inputs(self) -> list[str | None]:
        return [*self.files.inputs, *utility_files(self.utility), *utility_files({"name": self.decoding.qe_filter})]

    @classmethod
    def of(cls, groups: dict[str, dict[str, Any]]) -> "Settings":
        files = Files(**groups["files"])
        decoding = dataclasses.replace(Decoding(**groups["decode"]), return_matrix=files.save_matrix is not None)
        return cls(files, groups["load_model"], Generation(**groups["sample"]), groups["load_utility"], decoding)


def utility_files(utility: dict[str, Any]) -> list[str]:
    """Those that a utility reads, which no output may replace either."""
    names = utility.get("name")
    names = names if isinstance(names, list | tuple) else [names]
    functions = [name.rpartition(":")[0] for name in names if isinstance(name, str)]
    return [*functions, utility["idf"]] if isinstance(utility.get("idf"), str) else functions
