"""Runs the examples of the README and the docs, and follows their links.

In a `console` block, the lines under each `$ command` must be what it prints, where `...` stands for any lines.
An `sh` block that uses only the repository's own files is run too, and a `text` block after it is what it prints.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from vramplan._program import find

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
by_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def examples(page):
    found = blocks(page)
    for (language, code), (next_language, next_code) in zip(found, [*found[1:], ("", "")]):
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M)
        elif language == "sh" and re.match(r"(vramplan|cargo run --) \w+ .*\b(models|examples)/.*\n$", code):
            yield code.replace("cargo run --", "vramplan"), next_code if next_language == "text" else "..."


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("models", "examples", "tests/data/explain"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    folders = [Path(find()).parent, Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")


@by_page
def test_the_commands_print_what_the_page_shows(page, clone):
    for command, shown in examples(page):
        done = subprocess.run(command, shell=True, capture_output=True, encoding="utf-8")
        printed = "".join(line.rstrip() + "\n" for line in done.stdout.splitlines())
        lines = ("(?:.*\n)*" if line == "..." else re.escape(line.rstrip()) + "\n" for line in shown.splitlines())
        assert done.returncode in (0, 1), f"{command}\n{done.stderr}"
        assert re.fullmatch("".join(lines), printed), f"$ {command}\n{printed}"


@by_page
def test_the_python_examples_run(page, clone):
    for language, code in blocks(page):
        if language == "python":
            program = compile(code, page.name, "exec")
            # The others are fragments, which use the reader's own model.
            if re.search(r"^import .*vramplan", code, re.M):
                exec(program, {})


@by_page
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings], file
