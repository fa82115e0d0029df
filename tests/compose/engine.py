"""The programs that drive Docker, and those that the check installs for want of them."""

import os
import re
import shutil
import subprocess


def run(*argv, **options):
    """The command's output. If it fails, the error holds the end of all that it printed."""
    done = subprocess.run(
        list(map(str, argv)), capture_output=True, text=True, check=False, timeout=900, **options
    )
    assert not done.returncode, f"{argv[:3]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


def succeeds(*argv):
    try:
        return not subprocess.run(argv, capture_output=True, check=False, timeout=300).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False


def find_compose():
    """The command for Compose 2 or later, or None. Debian 12's `docker-compose` is 1.29."""
    found = (shutil.which("docker-compose", path=folder) for folder in os.get_exec_path())
    for command in (("docker", "compose"), *((program,) for program in found if program)):
        asking = (*command, "version", "--short")
        if succeeds(*asking) and not re.match(r"v?1\.", run(*asking)):
            return command
    return None


def from_conda_forge(prefix, *arguments):
    assert shutil.which("micromamba"), f"needs micromamba, to install {arguments[0]}"
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *arguments)
    return prefix
