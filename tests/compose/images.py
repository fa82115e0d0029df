"""The images that the lab starts from: upstream's where they can be pulled, else stand-ins."""

import re
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.compose import packages
from tests.compose.engine import from_conda_forge, run, succeeds
from tests.harness.machine import ROOT


def upstream_images():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    python = re.search(r"PYTHON_IMAGE=(\S+)", (ROOT / "Dockerfile").read_text())[1]
    return {"python": python} | {name: services[name]["image"] for name in ("redis", "seaweedfs")}


class Images:
    """`chosen` maps python, fetch, redis and seaweedfs to images. Those made here are `made`."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        self.chosen, self.made = {}, []

    def prepare(self):
        upstream = upstream_images()
        for role, image in upstream.items():
            if succeeds("docker", "image", "inspect", image) or succeeds("docker", "pull", image):
                self.chosen[role] = image
        sources = []
        if missing := upstream.keys() - self.chosen.keys():
            apt = packages.Apt(self.folder / "apt")
            self._stand_in(missing, upstream["python"], apt)
            # An upstream image may be of another Debian release, so it keeps its own sources.
            sources = apt.debian_sources() if "python" in missing else []
        packages.write_settings(self.folder / "fetch/root", sources)
        self._derive(
            "fetch", "fetch", self.chosen["python"], f"COPY root /\nLABEL {self.project}=fetch"
        )

    def close(self):
        shutil.rmtree(self.folder)
        if not self.made:
            return
        # The Dockerfile's first stage stays behind with no name, and holds the settings too.
        unnamed = ("--filter", "dangling=true", "--filter", f"label={self.project}")
        run("docker", "rmi", *run("docker", "images", "-q", *unnamed).split(), *self.made[::-1])

    def _stand_in(self, roles, python_image, apt):
        version = re.search(r":([\d.]+)", python_image)[1]
        with ThreadPoolExecutor() as pool:
            debian = pool.submit(self._debian, apt)
            python = from_conda_forge(
                self.folder / "python",
                *(f"python={version}", "pip", "--no-pyc", "--relocate-prefix", "/usr/local"),
            )
            weed = (
                shutil.which("weed")
                or from_conda_forge(self.folder / "weed", "seaweedfs") / "bin/weed"
            )
            archive = debian.result()
        # One import for all three is much quicker than a layer for each.
        with tarfile.open(archive, "a") as root:
            for part in ("bin", "lib", "ssl", "share/zoneinfo"):
                root.add(python / part, f"usr/local/{part}", filter=_as_root)
            root.add(Path(weed).resolve(), "usr/bin/weed", filter=_as_root)
        base = f"{self.project}-stand-in-base"
        path = "ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8"
        run("docker", "import", "-c", path, "-c", f"LABEL {self.project}=base", archive, base)
        self.made.append(base)
        archive.unlink()
        lines = {"redis": "WORKDIR /data", "seaweedfs": 'ENTRYPOINT ["weed"]'}
        for role in roles:
            self._derive(role, f"stand-in-{role}", base, lines.get(role, ""))

    def _debian(self, apt):
        archive = self.folder / "debian.tar"
        packages.bootstrap(apt, archive, ("redis-server", "wget"))
        return archive

    def _derive(self, role, name, base, lines):
        image, context = f"{self.project}-{name}", self.folder / name
        context.mkdir(exist_ok=True)
        (context / "Dockerfile").write_text(f"FROM {base}\n{lines}\n")
        run("docker", "build", "--force-rm", "--tag", image, context)
        self.made.append(image)
        self.chosen[role] = image


def _as_root(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
