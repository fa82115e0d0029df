"""How this machine's apt and pip reach their packages, in a form that an image build can use."""

import ast
import os
import re
import shutil
import ssl
import sys
from pathlib import Path

from tests.compose.engine import run

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


def _lines(*argv):
    return run(*argv).splitlines() if shutil.which(argv[0]) else []


def proxies():
    """Build arguments that Docker keeps out of an image and its history."""
    found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXIES}
    return {name: value for name, value in found.items() if value}


class Apt:
    """This machine's apt with package lists of its own, since a new machine may have none."""

    def __init__(self, folder):
        assert shutil.which("apt-get"), "stand-in images can be made on Debian only"
        (folder / "lists/partial").mkdir(parents=True)
        self._folder = folder
        self._get = (
            "apt-get",
            "-o",
            f"Dir::State::lists={folder}/lists",
            "-o",
            f"Dir::Cache={folder}",
        )
        run(*self._get, "update")

    def debian_sources(self):
        """Its lines of sources.list for the main part of Debian's own archive."""
        form = "deb $(REPO_URI) $(RELEASE) $(COMPONENT)"
        only = ("Identifier: Packages", "Origin: Debian", "Component: main")
        lines = run(*self._get, "indextargets", "--format", form, *only).splitlines()
        assert lines, "stand-in images need Debian's archive among apt's sources"
        return sorted(set(lines))

    def program(self, name):
        """The program of the package of that name, unpacked and not installed."""
        run(*self._get, "download", name, cwd=self._folder)
        run("dpkg-deb", "--extract", *self._folder.glob(f"{name}_*.deb"), self._folder)
        return self._folder / "usr/bin" / name


def apt_options():
    """How it fetches. Options that name a file or a program would mean nothing in an image."""
    wanted = re.compile(r'Acquire::(https?::|Retries|Check-)\S* "[^/"]')
    return [line for line in _lines("apt-config", "dump") if wanted.match(line)]


def bootstrap(apt, archive, included):
    """Make an archive of a small Debian that has the `included` packages."""
    options = archive.with_name("apt.conf")
    options.write_text("".join(f"{line}\n" for line in apt_options()))
    run(
        apt.program("mmdebstrap"),
        *("--quiet", "--variant=apt", f"--include={','.join(included)}"),
        *(f"--aptopt={options}", "--dpkgopt=force-unsafe-io"),
        '--customize-hook=cd "$1"/usr && rm -rf local share/doc share/locale share/zoneinfo',
        # These may hold credentials.
        '--customize-hook=rm -f "$1"/etc/apt/sources.list "$1"/etc/apt/apt.conf.d/99mmdebstrap',
        *("", archive, "-"),
        input="\n".join(apt.debian_sources()),
    )


def _pip_options():
    pairs = (line.split("=", 1) for line in _lines(sys.executable, "-m", "pip", "config", "list"))
    found = {key: ast.literal_eval(value) for key, value in pairs}
    return {
        key.removeprefix(section): value
        for section in ("global.", "install.", ":env:.")
        for key, value in found.items()
        if key.startswith(section)
    }


def write_settings(root, sources):
    """Write the settings under `root`, as files to lay over an image. They may hold credentials."""

    def write(name, text):
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    pip = _pip_options()
    trusted = {pip.get("cert"), ssl.get_default_verify_paths().cafile, CERTIFICATES}
    bundles = sorted(Path(name) for name in trusted if name and Path(name).is_file())
    write(CERTIFICATES, "\n".join(bundle.read_text() for bundle in bundles))

    kept = {"cert": CERTIFICATES}
    for key in ("index-url", "extra-index-url", "no-index", "trusted-host", "proxy", "retries"):
        if key in pip:
            kept[key] = " ".join(pip[key].split())
    if timeout := pip.get("timeout", pip.get("default-timeout")):
        kept["timeout"] = timeout
    links = []
    for number, link in enumerate(pip.get("find-links", "").split()):
        if Path(link).is_dir():
            shutil.copytree(link, root / f"wheels/{number}")
            links.append(f"/wheels/{number}")
        elif "://" in link:
            links.append(link)
    if links:
        kept["find-links"] = " ".join(links)
    write("/etc/pip.conf", "[global]\n" + "".join(f"{k} = {v}\n" for k, v in kept.items()))

    options = [*apt_options(), f'Acquire::https::CaInfo "{CERTIFICATES}";']
    write("/etc/apt/apt.conf.d/90machine", "\n".join(options) + "\n")
    if sources:
        write("/etc/apt/sources.list", "\n".join(sources) + "\n")
