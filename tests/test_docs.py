"""The manual's examples run."""

import re
import shlex
import shutil

import pytest

import mbr_jax
from mbr_jax.cli.parser import build_parser
from tests.helpers import DATA, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page, t5, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mbr_jax, "load_model", lambda name, langs: t5)
    shutil.make_archive("BLEURT-20", "zip", DATA, "bert")
    exec("\n".join(blocks(ROOT / page, "python")), {})
    assert capsys.readouterr().out


def test_commands_use_flags_that_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mbr-jax")]
    assert len(commands) > 10
    for command in commands:
        assert build_parser().parse_args([word for word in command if not word.startswith("--gin.")]).input
