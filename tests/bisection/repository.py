"""A git repository for a test."""

from tests.harness.machine import need


class Repository:
    def __init__(self, shell, name="repo"):
        need("git")
        self.shell, self.path = shell, shell.folder / name
        self.path.mkdir()
        self.git("init", "-b", "main")

    def git(self, *words):
        author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        return self.shell.run("git", "-C", self.path, *author, *words).stdout.strip()

    def commit(self, subject, files=None):
        for name, text in (files or {}).items():
            self.shell.write(self.path / name, text)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "--allow-empty-message", "-m", subject)
        return self.git("rev-parse", "HEAD")


def state_of(folder):
    """Every file and folder, those of .git too."""
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}
