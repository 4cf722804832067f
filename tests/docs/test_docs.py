"""Holds the README and docs/ to the product: their commands run, and what they name exists.

In a `console` block, a line that starts with `$ ` is a command, and what follows is its standard
output. There `...` stands for any text in a line, or alone for any lines; spacing does not count.
"""

import os
import re
import subprocess
import sys

import pytest
from built_tools import REPOSITORY

README, DOCS = REPOSITORY / "README.md", REPOSITORY / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
SOURCE_FOLDERS = [
    "benchmarks",
    "cmake",
    "compiler",
    "conv",
    "emulator",
    "examples",
    "format",
    "python",
    "runtime",
    "scripts",
    "support",
    "tests",
    "tools",
    "verify",
]


def name_of(page):
    return str(page.relative_to(REPOSITORY))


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


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p, "console")], ids=name_of)
def test_a_page_shows_what_its_commands_print(shell, page):
    steps = [step for block in blocks_of(page, "console") for step in steps_of(block)]
    assert steps
    for command, shown in steps:
        output = shell(command)
        assert is_shown(output, shown), f"$ {command}\n{output[:6000]}"


def test_the_commands_of_the_readme_run(shell):
    """All of Tilewright's own, but for those whose comment says that they need a GPU."""
    text = "".join(blocks_of(README, "sh")).replace("\\\n", "")
    commands = re.findall(r"^tilewright(?!.*# needs.*GPU).*", text, re.MULTILINE)
    assert commands
    for command in commands:
        shell(command)


def test_the_python_example_runs(shell, write):
    (example,) = blocks_of(DOCS / "reference/python.md", "python")
    write("example.py", example + "print(repr(y))")
    assert f"# {shell(f'{sys.executable} example.py').strip()}\n" in example


def sections_of(page):
    """The text under each heading, by the anchor that GitHub gives the heading."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    _, *parts = re.split(r"^#+ (.*)", prose, flags=re.MULTILINE)
    anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in parts[::2]]
    return dict(zip(anchors, parts[1::2], strict=True))


def links_of(page):
    """The file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists(), target
        assert not anchor or anchor in sections_of(target), f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_named_sources_exist(page):
    """A path may hold wildcards. A last part in capitals, as in `findings/NAME`, is a variable."""
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(SOURCE_FOLDERS)})/[\w./*-]+", page.read_text())
    patterns = [re.sub(r"/[A-Z]+$", "", path.rstrip("./")) for path in paths]
    assert [pattern for pattern in patterns if not any(REPOSITORY.glob(pattern))] == []


def test_pages_that_the_sources_name_exist():
    files = [f for folder in SOURCE_FOLDERS for f in (REPOSITORY / folder).rglob("*")]
    named = {
        (name_of(file), page.decode())
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for page in re.findall(rb"\bdocs/[\w/-]+\.md", file.read_bytes())
    }
    assert named
    assert sorted(pair for pair in named if not (REPOSITORY / pair[1]).exists()) == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target for target, _ in links_of(index)} | {README, index}
    assert [name_of(page) for page in PAGES if page.resolve() not in listed] == []


def test_every_flag_is_documented(tilewright):
    documented = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    for command in ["compile", "run", "bench", "test", "verify", "explain", "tune", "emulate"]:
        flags = re.findall(r"^ +(?:-\w, ?)?(--[\w-]+)", tilewright(command, "--help").stdout, re.M)
        assert flags
        assert set(flags) - documented - {"--help"} == set(), command


def test_every_pass_is_documented(shell):
    documented = "".join(page.read_text() for page in (DOCS / "internals").glob("*.md"))
    passes = re.findall(r"^ +--(tw-[\w-]+)", shell("tilewright-opt --help"), re.MULTILINE)
    assert passes
    assert [name for name in passes if f"`{name}`" not in documented] == []


def ratios_of_the_readme():
    """Each figure, with the anchor in performance.md that it links to."""
    return re.findall(r"\[([0-9.]+)\W\]\(docs/performance\.md#(.*?)\)", README.read_text())


def test_the_readme_s_figures_are_those_of_the_performance_page():
    sections = sections_of(DOCS / "performance.md")
    assert ratios_of_the_readme()
    for ratio, anchor in ratios_of_the_readme():
        assert f"| {ratio} " in sections[anchor], anchor


def test_the_chart_shows_the_readme_s_figures(shell):
    drawn = shell(f"{sys.executable} {REPOSITORY / 'scripts/chart.py'}")
    assert drawn.count("<rect x=") == len(ratios_of_the_readme())
    assert drawn == (DOCS / "speed.svg").read_text()
