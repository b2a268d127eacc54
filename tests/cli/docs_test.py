"""Runs the spmd commands that README.md and docs/ show: docs_test.py PROGRAM [--exports] [PAGE...].

A command must succeed, unless the output that is shown with it says otherwise, and must print each
line that is shown, other than "...". Commands that need a GPU or other hosts are left out. So are
those that need a torch.export archive, unless --exports first runs the page's Python to make it.
"""

import os
import pathlib
import re
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"(?:#|//) ([\w.]+)\n")  # a block that starts with a file's name is that file


def commands(language, text):
    """Yields each command of a block, with the lines of output that follow it."""
    text = text.replace("\\\n", "")
    if language == "sh":
        yield from ((line, []) for line in text.splitlines())
    elif language == "console":
        for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *shown = part.splitlines()
            yield command, shown


def can_run(command, program, exports):
    if "--backend mpi" in command and not program.with_name("spmd-worker-mpi").exists():
        return False
    if "--backend cuda" in command or (".pt2" in command and not exports):
        return False
    return command.startswith("spmd ") or (exports and re.match(r"python \w+\.py", command))


def fault(command, shown, folder, environment):
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=environment,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    said = "\n".join(shown)
    status = 1 if re.search("MISMATCH|WRONG", said) else 2 if said.startswith("error") else 0
    if done.returncode != status:
        return f"exits with {done.returncode}:\n{done.stdout}"

    def steady(line):
        return re.sub(r"max error [^)]*", "", line).rstrip()

    printed = set(map(steady, done.stdout.splitlines()))
    for line in shown:
        if line.strip() not in ("", "...") and steady(line) not in printed:
            return f"does not print `{line}`:\n{done.stdout}"
    return None


def try_page(page, program, exports):
    """Yields what is wrong with each command that runs, or None."""
    path = os.pathsep.join(
        [str(program.parent), os.path.dirname(sys.executable), os.environ["PATH"]]
    )
    unmade = set()  # the files that a command which was left out would have written
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "examples").symlink_to(ROOT / "examples")
        for language, text in BLOCK.findall(page.read_text()):
            if named := FILE.match(text):
                pathlib.Path(folder, named[1]).write_text(text)
            for command, shown in commands(language, text):
                command = command.replace("./dev run ", "spmd ")
                if not can_run(command, program, exports) or unmade & set(
                    re.findall(r"[\w./]+", command)
                ):
                    unmade.update(re.findall(r"(?:>|--save\S*) +(\S+)", command))
                    continue
                found = fault(command, shown, folder, {**os.environ, "PATH": path})
                yield found and f"{page.name}: `{command}` {found}"


def main():
    program = pathlib.Path(sys.argv[1]).resolve()
    pages = [ROOT / name for name in sys.argv[2:] if name != "--exports"]
    results = [
        result
        for page in pages
        or [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
        for result in try_page(page, program, "--exports" in sys.argv)
    ]
    faults = list(filter(None, results))
    print(*faults, f"{len(results)} commands, {len(faults)} failed", sep="\n")
    return 1 if faults or not results else 0


if __name__ == "__main__":
    sys.exit(main())
