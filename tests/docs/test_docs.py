"""The manual's code runs, its links resolve, and it names every flag.

Each page runs in a folder of its own, which holds synthetic data under the names in `TABLES` and
`notes.txt`, and a tiny random model under each hub name in `MODELS`.

- Its `python` blocks are joined as `script.py`, which runs last unless a command has run it.
- Its commands (indented, or fenced as `sh`) run in order. `shrunk` says how they are made small.
- Commands that install, build or time are not run. The targets, extras, scripts and flags that
  they name must exist.
- Each `text` block must be part of what the page printed, spacing apart; `...` matches anything.
"""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest

from helpers import FOX, TINY, run_python
from launching import run_ranks
from tiny_models import write_model, write_rows
from zgrad import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
    "bert-base-uncased": "bert",
}
TABLES = ("claims.csv", "march.csv", "april.csv")
# A page may use what another has made.
STARTS_AFTER = {"command-line.md": "fine-tuning.md"}
NOT_RUN = ("make", "pip", "source", "sudo apt-get", "python3 -m venv")
BLOCK = re.compile(r"^```(\w*)\n((?s:.*?))^```$|(?<=\n\n)((?: {4}.*\n)+)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, kind):
    found = BLOCK.findall(page.read_text())
    assert {language for language, _, indented in found if not indented} <= {"python", "sh", "text"}
    return [fenced + indented for language, fenced, indented in found if (language or "sh") == kind]


def prose(page):
    return BLOCK.sub("", page.read_text())


def commands(page):
    """Each as its words, with no redirection, and with no folder before `pip` or `zgrad`."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    plain = (re.sub(r"^\s*\S+/bin/| > \S+", "", line) for line in lines)
    return [words for line in plain if (words := shlex.split(line, comments=True))]


def shrunk(words):
    """A `zgrad` command's arguments, for a moment's work on any machine. A later flag wins."""
    line = re.sub(r" --(steps|epochs) \d+", "", shlex.join(words))
    line = line.replace("--nnpa require", "--nnpa sim-z16")
    kernel = "" if "--op" in words else "--op add"
    smaller = {
        "train": f"--steps 2 {TINY}",
        "finetune": "--steps 2",
        "generate": "--max-tokens 4",
        "ops test": f"--samples 2 {kernel}",
        "ops grad": kernel,
        "ops perf": f"--size 16 {kernel}",
    }
    more = [flags for start, flags in smaller.items() if line.startswith(start)]
    return shlex.split(" ".join([line, *more]))


def write_inputs(folder, page):
    for name, family in MODELS.items():
        write_model(folder / name, family, max_position_embeddings=256)
    (folder / "examples").mkdir()
    shutil.copy(ROOT / "examples/helpdesk.jsonl", folder / "examples")
    for name in ("notes.txt", "more.txt"):
        (folder / name).write_text(FOX * 20)
    write_rows(folder / "test.jsonl", [{"prompt": "Who jumps?", "completion": FOX}])

    is_ebcdic = any("IBM-1047" in words for words in commands(page))
    header = ("text", "label") if is_ebcdic else ("description", "outcome")
    rows = [(f"claim {number}", ("paid", "refused")[number % 2]) for number in range(20)]
    for name in TABLES:
        # Code pages 037 and 1047 agree on these characters.
        with open(folder / name, "w", encoding="cp037" if is_ebcdic else "ascii") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])


def check_script(path, *arguments):
    source = (ROOT / path).read_text()
    known = flags_in(source)
    if "parse_known_args" in source:  # it passes the others on to a command
        known |= flags_in((ROOT / "docs/command-line.md").read_text())
    assert flags_in(" ".join(arguments)) <= known


def output_of(done, may_report=False):
    assert done.returncode == 0, done.stderr
    assert may_report or done.stderr == ""
    return done.stdout


def perform(words, command):
    """Run or check one command, and return what it printed."""
    match words:
        case ["zgrad", *arguments]:
            return command("", *shrunk(arguments)).out
        case ["mpiexec", "-n", _, "zgrad", *arguments]:
            return output_of(run_ranks(2, "-m", "zgrad", *shrunk(arguments)), may_report=True)
        case ["mpiexec", "-n", count, "python", "script.py"]:
            return output_of(run_ranks(count, "script.py"))
        case ["python", "script.py"]:
            return output_of(run_python("script.py"))
        case ["python", path, *arguments] | [path, *arguments] if path.endswith(".py"):
            check_script(path, *arguments)
        case _:
            assert shlex.join(words).startswith(NOT_RUN), f"no rule for {shlex.join(words)}"
    return ""


def in_one_line(text):
    return " ".join(text.split())


@pytest.mark.heavy
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_code_runs(page, command, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 4)
    write_inputs(tmp_path, page)
    lines = commands(page)
    if earlier := STARTS_AFTER.get(page.name):
        lines[:0] = [words for words in commands(page.with_name(earlier)) if "finetune" in words]
    if script := "\n".join(blocks(page, "python")):
        (tmp_path / "script.py").write_text(script)
        if not any("script.py" in words for words in lines):
            lines.append(["python", "script.py"])

    printed = in_one_line("".join(perform(words, command) for words in lines))
    for shown in map(in_one_line, blocks(page, "text")):
        assert re.search(".*".join(map(re.escape, shown.split("..."))), printed), (shown, printed)


@each_page
def test_targets_and_extras_exist(page):
    code = "\n".join([*map(" ".join, commands(page)), *re.findall(r"`([^`]+)`", prose(page))])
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


@each_page
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(PAGES[0])} >= set(PAGES[1:])


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_the_command_line_page_has_every_command_and_flag_and_no_other(capsys):
    page = (ROOT / "docs/command-line.md").read_text()

    def flags_of(*words):
        with pytest.raises(SystemExit):
            cli.main([*words, "--help"])
        usage = capsys.readouterr().out.partition("\n\n")[0]
        choices = re.search(r"\{([\w,]+)\}\s+\.\.\.", usage)
        actions = choices[1].split(",") if choices else []
        assert [name for name in actions if not re.search(rf"`(zgrad )?{name}`", page)] == []
        return flags_in(usage).union(*(flags_of(*words, name) for name in actions))

    assert flags_in(page) == flags_of() | {"--help"}
