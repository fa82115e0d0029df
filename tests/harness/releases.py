"""Other releases of tracefleet, to run beside this one with the same libraries."""

import io
import shutil
import subprocess
import sys
import tarfile

from tests.harness.machine import ROOT, need, skip_or_fail

FIRST = "62885da"
_PACKAGES = ("shared", "controller", "worker")
_MAINS = {
    "tracefleet": "tracefleet.cli",
    "tracefleet-worker": "tracefleet_worker.cli.worker",
    "experiment": "tracefleet_worker.cli.experiment",
}


class Release:
    def __init__(self, folder):
        self.folder = folder

    def python(self, code):
        paths = [str(self.folder / package) for package in _PACKAGES]
        return [sys.executable, "-P", "-c", f"import sys; sys.path[:0] = {paths!r}\n{code}"]

    def command(self, name):
        """The start of an argv, in place of the installed command's name."""
        return self.python(f"from {_MAINS[name]} import main; main()")

    def edit(self, path, old, new):
        text = (self.folder / path).read_text()
        assert text.count(old) == 1, (path, old)
        (self.folder / path).write_text(text.replace(old, new))


def first_release(folder):
    argv = [need("git"), "-C", ROOT, "archive", FIRST, *_PACKAGES]
    done = subprocess.run(argv, capture_output=True, check=False)
    if done.returncode:
        skip_or_fail(f"needs a clone that has the commit {FIRST}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return Release(folder)


def later_release(folder):
    """This release with one more key, `workload.nice`, added as every key must be."""
    for package in _PACKAGES:
        shutil.copytree(ROOT / package, folder / package)
    release, spec = Release(folder), "shared/tracefleet_shared/spec"
    release.edit(
        f"{spec}/../features.py", 'never change."""\n', 'never change."""\n    NICE = "nice"\n'
    )
    key = "    nice: int = features.added(features.Feature.NICE, 0)\n"
    release.edit(
        f"{spec}/plan.py", "class Workload(Announced):\n", f"class Workload(Announced):\n{key}"
    )
    return release
