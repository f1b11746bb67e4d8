"""The manual's code runs, its links resolve, and it names every flag and public module.

Each page runs in a folder of its own, which holds what manual/inputs.py writes.

- Its `python` blocks are joined as `script.py`, which runs last unless a command has run it.
- Its `sh` blocks run in order. `shrunk` says how the commands are made small.
- Commands that install, build or time are not run. The targets, extras, scripts and flags that
  they name must exist.
- Each `text` block must be part of what the page printed, spacing apart; `...` matches anything.

test_guides.py follows the pages that change the source.
"""

import inspect
import re
import shlex
from pathlib import Path

import pytest
from table_data import SMALL

from helpers import TINY, run_python
from launching import run_ranks
from manual.inputs import write_inputs
from manual.pages import DOCS, PAGES, ROOT, blocks, changes_the_source, check_shown, commands, prose
from manual.public_names import MODULES, exports
from zgrad import cli

COMMAND_LINE = DOCS / "reference/command-line.md"
NOT_RUN = ("make", "pip", "source", "sudo apt-get", "python3 -m venv")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def texts(page, language):
    return [block.text for block in blocks(page) if block.language == language and not block.quoted]


def shrunk(words):
    """A `zgrad` command's arguments, for a moment's work on any machine. A later flag wins."""
    line = re.sub(r" --(steps|epochs) \d+", "", shlex.join(words))
    line = line.replace("--nnpa require", "--nnpa sim-z16")
    kernel = "" if "--op" in words else "--op add"
    smaller = {
        "train": f"--steps 2 {SMALL if '--target' in words else TINY}",
        "finetune": "--steps 2",
        "generate": "--max-tokens 4",
        "ops test": f"--samples 2 {kernel}",
        "nnpa-report": "--nnpa sim-z16 --steps 1 --samples 1",
        "ops grad": kernel,
        "ops perf": f"--size 16 {kernel}",
    }
    more = [flags for start, flags in smaller.items() if line.startswith(start)]
    return shlex.split(" ".join([line, *more]))


def check_script(path, *arguments):
    source = (ROOT / path).read_text()
    known = flags_in(source)
    if "parse_known_args" in source:  # it passes the others on to a command
        known |= flags_in(COMMAND_LINE.read_text())
    assert flags_in(" ".join(arguments)) <= known


def output_of(done, may_report=False):
    assert done.returncode == 0, done.stderr
    assert may_report or done.stderr == ""
    return done.stdout


def perform(words, command):
    """Run or check one command, and return what it printed."""
    match words:
        case ["zgrad", "run", *arguments]:  # which would leave its `torch` in this process
            return output_of(run_python("-m", "zgrad", "run", *arguments), may_report=True)
        case ["zgrad", *arguments]:
            return command("", *shrunk(arguments)).out
        case ["mpiexec", "-n", _, "zgrad", *arguments]:
            return output_of(run_ranks(2, "-m", "zgrad", *shrunk(arguments)), may_report=True)
        case ["mpiexec", "-n", count, "python", "script.py"]:
            return output_of(run_ranks(count, "script.py"))
        case ["python", "script.py"]:
            trains = "zgrad.training" in Path("script.py").read_text()
            return output_of(run_python("script.py"), may_report=trains)
        case ["python", path, *arguments] | [path, *arguments] if path.endswith(".py"):
            check_script(path, *arguments)
        case _:
            assert shlex.join(words).startswith(NOT_RUN), f"no rule for {shlex.join(words)}"
    return ""


@pytest.mark.heavy
@each([page for page in PAGES if blocks(page) and not changes_the_source(page)])
def test_the_code_runs(page, command, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 4)
    write_inputs(tmp_path)
    assert {block.language for block in blocks(page)} <= {"python", "sh", "text"}
    lines = commands(*blocks(page))
    if script := "\n".join(texts(page, "python")):
        (tmp_path / "script.py").write_text(script)
        if not any("script.py" in words for words in lines):
            lines.append(["python", "script.py"])

    printed = "".join(perform(words, command) for words in lines)
    for text in texts(page, "text"):
        check_shown(text, printed)


@each([page for page in PAGES if any(block.quoted for block in blocks(page))])
def test_quoted_lines_are_in_their_files(page):
    for block in (block for block in blocks(page) if block.quoted):
        assert block.text in (ROOT / block.quoted).read_text()


@each(PAGES)
def test_targets_and_extras_exist(page):
    inline = re.findall(r"`([^`]+)`", prose(page))
    code = "\n".join([*map(" ".join, commands(*blocks(page))), *inline])
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = " ".join(re.findall(r"^make ([a-z\d -]+)", code, re.MULTILINE))
    assert set(named.split()) <= set(targets)

    project = (ROOT / "pyproject.toml").read_text()
    section = project.partition("[project.optional-dependencies]")[2].partition("\n[")[0]
    named = ",".join(re.findall(r"(?:\.|zgrad)\[([\w,]+)\]", code))
    assert set(re.findall(r"\w+", named)) <= set(re.findall(r"^(\w+) =", section, re.MULTILINE))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


@each(PAGES)
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


@each(PAGES)
def test_the_files_that_it_names_exist(page):
    made = {block.file for block in blocks(page)}
    tops = "src|csrc|tests|docs|examples|benchmarks"
    named = set(re.findall(rf"`((?:{tops})/[a-z\d_./-]*)[` ]", prose(page))) - made
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_architecture_names_only_files_that_exist():
    files = [str(path) for path in (ROOT / "src/zgrad").rglob("*.py")]
    named = re.findall(r"`(?!tests)([\w/]+\.py)`", prose(DOCS / "architecture.md"))
    assert [name for name in named if not any(x.endswith(f"/{name}") for x in files)] == []


def test_the_indexes_list_every_page():
    indexes = list(DOCS.rglob("index.md"))
    listed = {(page.parent / link).resolve() for page in indexes for link in links(page)}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "index.md"}


def test_the_api_reference_has_every_public_module():
    pages = "".join(page.read_text() for page in (DOCS / "reference/api").glob("*.md"))
    wanted = {
        name
        for name, module in MODULES.items()
        if not all(map(inspect.ismodule, exports(module).values()))
    }
    assert set(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == wanted | {"zgrad.Tensor"}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_the_command_line_page_has_every_command_and_flag_and_no_other(capsys):
    page = COMMAND_LINE.read_text()

    def flags_of(*words):
        with pytest.raises(SystemExit):
            cli.main([*words, "--help"])
        usage = capsys.readouterr().out.partition("\n\n")[0]
        choices = re.search(r"\{([\w,-]+)\}\s+\.\.\.", usage)
        actions = choices[1].split(",") if choices else []
        assert [name for name in actions if not re.search(rf"`(zgrad )?{name}`", page)] == []
        return flags_in(usage).union(*(flags_of(*words, name) for name in actions))

    assert flags_in(page) == flags_of() | {"--help"}
