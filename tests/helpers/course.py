"""Follow a page of docs/labs as a student would: type its commands, make its edits, and compare the output.

In a `console` block, `$`, `gpu$` and `lmp$` begin a command, and the rest is what it prints; `...` stands for any text.
The runs of the `gpu$` and `lmp$` commands, which need a GPU or LAMMPS, are recorded in examples/labs/recorded.
A `diff` block is an edit, to the file in its first line.
"""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

from tests.helpers.debugging import Terminal
from tests.helpers.paths import ROOT

PAGES = ROOT / "docs/labs"
_WITHOUT_A_JOB = ("mpiprof merge ", "mpiprof diff ", "mpiprof scaling ")
DEBUGGER_PROMPT = re.compile(r"\((?:cuda-gdb|Pdb rank \d+)\) ")
# What differs between two runs: times, shares, bars, addresses and the run's name.
VARYING = re.compile(
    r"[<>]?\d[\d.,]* ?(?:[num]?s|[GT]FLOP/s|[GT]B/s|%|x)(?!\w)|<?\b\d+\.\d+\b|\b0\b|[#.=]{20,}(?: late)?"
    r"|\d[\d.,]*(?= of [\d.,]+ [GT])|0x[\da-f]{2,}|-\d{8}-\d{6}-\w{6}"
)


@dataclass
class Command:
    """A command of a page, the output that the page shows, and what the command really printed."""

    text: str
    needs: str | None  # what stands before the prompt's `$`: "gpu", "lmp" or nothing
    shown: list[str] = field(default_factory=list)
    printed: str = ""
    status: int = 0


@dataclass
class Edit:
    """A `diff` block of a page."""

    patch: str

    def make(self, folder):
        header, *lines = self.patch.splitlines()
        path = folder / header.removeprefix("--- ")
        old = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
        new = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("-"))
        assert path.read_text().count(old) == 1, f"{path.name} lacks:\n{old}"
        path.write_text(path.read_text().replace(old, new))


def _commands_in(block):
    """Return the commands of a `console` block, each with the lines that follow it."""
    commands = []
    without_continuations = re.sub(r"\\\n\s*", "", block)
    for line in without_continuations.splitlines():
        if typed := re.match(r"(gpu|lmp)?\$ (.*)", line):
            commands.append(Command(typed[2], needs=typed[1]))
        else:
            commands[-1].shown.append(line)
    return commands


def steps_of(page):
    """Return a page's commands and edits, in order."""
    steps = []
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", (PAGES / page).read_text()):
        if language == "diff":
            steps.append(Edit(block))
        elif language == "console":
            steps += _commands_in(block)
    return steps


def first_missing(shown, printed, exactly):
    """Return the first passage that is shown and was not printed in its turn, or None. Line breaks do not count."""

    def plain(text):
        text = re.sub(r"on \S+ \(pid \d+\)", "~", " ".join(text.split()))
        return text if exactly else " ".join(VARYING.sub("~", text).split())

    rest = plain(printed)
    for passage in map(plain, re.split(r"(?m)(?:^| )\.\.\.(?: |$)", "\n".join(shown))):
        if passage not in rest:
            return passage
        rest = rest[rest.index(passage) + len(passage) :]
    return None


class Student:
    """Follows pages in a copy of the labs' folder, set up as the course's first page says."""

    def __init__(self, mpiprof):
        self.mpiprof = mpiprof
        self.labs = mpiprof.folder / "labs"
        self.bin = mpiprof.folder / "bin"
        shutil.copytree(ROOT / "examples/labs", self.labs)
        for example in ("jacobi", "training"):
            shutil.copytree(ROOT / "examples" / example, self.labs / example)
        self.bin.mkdir()
        command = self.bin / "mpiprof"  # it may run from a clone that is not installed
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m mpiprof "$@"\n')
        command.chmod(0o755)
        mpiprof.env["PATH"] = f"{self.bin}:{mpiprof.env['PATH']}"
        mpiprof.env["MPIPROF_SITE_FILE"] = str(mpiprof.folder / "site.toml")
        mpiprof.folder = self.labs

    def follow(self, page, *, gpu=False, exactly=False, unchecked=()):
        """Do what a page says, check the output, and return the exit status of each command that failed.

        `gpu` also runs the `gpu$` commands. `exactly` is for recorded runs, whose figures cannot vary. The output of
        the commands in `unchecked` may differ from the page.
        """
        commands = []
        for step in steps_of(page):
            if isinstance(step, Edit):
                step.make(self.labs)
            elif step.needs is None or (gpu and step.needs == "gpu"):
                self.type(step)
                commands.append(step)
        for command in commands:
            missing = first_missing(command.shown, command.printed, exactly)
            assert missing is None or command.text in unchecked, (
                f"{page}: `{command.text}` printed\n{command.printed}\nand not\n{missing}"
            )
        return {command.text: command.status for command in commands if command.status}

    def type(self, command):
        """Run a command, and note its output and exit status in it."""
        if any(map(DEBUGGER_PROMPT.match, command.shown)):
            command.printed = self.debug(command)
        elif command.text.startswith(_WITHOUT_A_JOB):  # nearly all their time would be imports
            result = self.mpiprof.invoke(*shlex.split(command.text)[1:])
            command.printed = result.output
            command.status = result.exit_code
        else:
            done = subprocess.run(
                ["bash", "-c", command.text],
                cwd=self.labs,
                env=self.mpiprof.env,
                text=True,
                timeout=200,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            command.printed = done.stdout
            command.status = done.returncode
        print(f"$ {command.text}\n{command.printed}")  # pytest -rP shows it, to renew a page from

    def debug(self, command):
        """Run a command that opens a debugger, type what the page shows at its prompts, and return the session."""
        *typed, last = filter(None, map(DEBUGGER_PROMPT.match, command.shown))
        prompt = last[0]
        terminal = Terminal(self.mpiprof, *shlex.split(command.text)[1:])
        printed = terminal.read_until(prompt)
        printed += "".join(terminal.enter(line.string[line.end() :], prompt) for line in typed)
        assert last.string == f"{prompt}quit"
        terminal.quit()
        # The terminal's escape codes are no part of the text.
        return re.sub(r"\x1b\[[\d;?]*\w", "", printed) + "quit"
