"""The commits of a git range, and their files. The repository is only read."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared.errors import InputError

SHORT = 12
# With these a checkout would write into the repository, run its hooks or leave files out.
_SETTINGS = (
    "core.splitIndex=false",
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "core.sparseCheckout=false",
    "submodule.recurse=false",
    "i18n.logOutputEncoding=UTF-8",
)
# A hook or an alias inherits these, and they would beat the folder that was named.
_INHERITED = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    subject: str


def _git(repository: Path, *words: str, **variables: str) -> str:
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    env = {name: text for name, text in os.environ.items() if name not in _INHERITED} | variables
    try:
        done = subprocess.run(
            ["git", "-C", repository, *settings, *words],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise InputError("a git range needs git on PATH") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise InputError(f"{repository}: {said or f'git {words[0]} failed'}")
    return os.fsdecode(done.stdout)


def _resolved(repository: Path, name: str) -> str:
    try:
        words = ("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return _git(repository, *words).strip()
    except InputError:
        raise InputError(f"{repository}: there is no commit {name!r}") from None


def _listed(repository: Path, *words: str) -> list[Commit]:
    text = _git(repository, "rev-list", "--format=%P%x00%s", *words, "--")
    lines = text.split("\n")[:-1]
    rows = zip(lines[::2], (line.partition("\0") for line in lines[1::2]), strict=True)
    return [Commit(head.split()[1], parents.split(), text) for head, (parents, _, text) in rows]


def commits_of(repository: Path, span: str) -> tuple[list[Commit], list[str]]:
    """The commits of `GOOD..BAD`, each the first parent of the next, and notes about them."""
    good, dots, bad = span.partition("..")
    if not (good and dots) or bad.startswith("."):
        raise InputError(f"{span!r} is not a range; write it as GOOD..BAD, such as main..HEAD")
    _git(repository, "rev-parse", "--git-dir")
    start, end = (_resolved(repository, name or "HEAD") for name in (good, bad))
    commits = _listed(repository, "--first-parent", "--reverse", f"{start}..{end}")
    if not commits:
        raise InputError(f"{repository}: {span} has no commit; the older one goes first")
    if not commits[0].parents:
        raise InputError(
            f"{repository}: the ends of {span} share no history; "
            "in a shallow clone, `git fetch --unshallow` gets it"
        )
    # Set against GOOD, the oldest commit would be blamed for all that GOOD gained since the fork.
    [base] = _listed(repository, "--max-count=1", commits[0].parents[0])
    moved = f"the search starts at {base.id[:SHORT]}, where {bad or 'HEAD'} branched off {good}"
    return [base, *commits], [moved] * (base.id != start)


def export(repository: Path, commit: str, folder: Path) -> list[str]:
    """Write a commit's files into a new folder. Returns notes on what is left out."""
    notes = _check_out(repository, commit, folder)
    root = folder.resolve()
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = Path(os.path.realpath(link))
        # An input's links are followed, which would send files that are not the commit's.
        if not (target.exists() and target.is_relative_to(root)) or target in link.parents:
            link.unlink()
            name = link.relative_to(root)
            notes.append(f"the link {name} is left out: it leads outside, nowhere or in a circle")
    return notes


def _check_out(repository: Path, commit: str, folder: Path) -> list[str]:
    """Through an index of its own. `git archive` would leave out what is marked export-ignore."""
    folder.mkdir(exist_ok=True)
    git_dir = _git(repository, "rev-parse", "--absolute-git-dir").removesuffix("\n")
    with tempfile.TemporaryDirectory() as scratch:
        own = {"GIT_DIR": git_dir, "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": f"{scratch}/index"}
        _git(folder, "read-tree", "--reset", "-u", commit, **own)
    notes = []
    for entry in _git(repository, "ls-tree", "-rz", "--full-tree", commit).split("\0"):
        if entry.startswith("160000 "):
            head, _, name = entry.partition("\t")
            inner = repository / _git(repository, "rev-parse", "--show-cdup").strip() / name
            if (inner / ".git").exists():
                notes += _check_out(inner, _resolved(inner, head.split()[2]), folder / name)
            else:
                notes.append(f"the submodule {name} is left empty: it is not checked out")
    return notes
