"""Holds the README and docs/ to the product: their commands run, and their links and flags exist.

In a `console` block, a line that starts with `$ ` is a command, and what follows is its standard
output. There `...` stands for any text in a line, or alone for any lines; spacing does not count.
"""

import os
import re
import subprocess
import sys

import pytest
from built_tools import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def steps_of(block):
    """Each command, with the lines that are shown after it."""
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *shown = re.split(r"(?<![\\|])\n", step, maxsplit=1)
        yield command, "".join(shown).splitlines()


def is_shown(output, shown):
    def pattern_of(line):
        if line == "...":
            return r"(?:.*\n)*?"
        return ".*".join(re.escape(part.strip()) for part in line.split("...")) + r"\n"

    def squeezed(lines):
        return [" ".join(line.split()) for line in lines]

    text = "".join(line + "\n" for line in squeezed(output.splitlines()))
    return re.fullmatch("".join(map(pattern_of, squeezed(shown))), text) is not None


@pytest.fixture
def shell(tmp_path, build):
    """Runs a command in a folder that has the examples, and returns its standard output."""
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    environment = {**os.environ, "PATH": f"{build / 'bin'}:{os.environ['PATH']}"}

    def run(command):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout

    return run


def test_shown_output_is_matched_whole_and_in_order():
    assert is_shown("a  b c\nd\ne\n", ["a ... c", "...", "e"])
    assert not is_shown("a b c\nd\ne\n", ["a ... c", "e"])
    assert not is_shown("a b c\nd\n", ["a ... c"])
    assert not is_shown("a\nb\n", ["...", "b", "...", "a", "..."])


@pytest.mark.parametrize("name", ["tutorial-matmul", "tutorial-fusion"])
def test_a_tutorial_shows_what_its_commands_print(shell, name):
    blocks = blocks_of(REPOSITORY / "docs" / f"{name}.md", "console")
    steps = [step for block in blocks for step in steps_of(block)]
    assert steps
    for command, shown in steps:
        output = shell(command)
        assert is_shown(output, shown), f"$ {command}\n{output[:6000]}"


def test_the_commands_of_the_readme_run(shell):
    """All of Tilewright's own, but for those whose comment says that they need a GPU."""
    text = "".join(blocks_of(REPOSITORY / "README.md", "sh")).replace("\\\n", "")
    commands = re.findall(r"^tilewright(?!.*# needs.*GPU).*", text, re.MULTILINE)
    assert commands
    for command in commands:
        shell(command)


def test_the_python_example_runs(shell, write):
    (example,) = blocks_of(REPOSITORY / "docs/python.md", "python")
    write("example.py", example + "print(repr(y))")
    assert f"# {shell(f'{sys.executable} example.py').strip()}\n" in example


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_flag_is_documented(tilewright):
    documented = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    for command in ["compile", "run", "bench", "test", "verify", "explain", "tune", "emulate"]:
        flags = re.findall(r"^ +(?:-\w, ?)?(--[\w-]+)", tilewright(command, "--help").stdout, re.M)
        assert flags
        assert set(flags) - documented - {"--help"} == set(), command


def test_the_chart_shows_the_readme_s_figures(shell):
    drawn = shell(f"{sys.executable} {REPOSITORY / 'scripts/chart.py'}")
    assert drawn.count("<rect x=") == len(re.findall(r"\| \[[0-9.]+\W\]", PAGES[0].read_text())) > 0
    assert drawn == (REPOSITORY / "docs/speed.svg").read_text()
