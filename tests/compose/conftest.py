import secrets
from contextlib import closing

import pytest

from tests.compose.engine import find_compose, from_conda_forge, run, succeeds
from tests.compose.images import Images
from tests.compose.lab import ComposeLab


@pytest.fixture(scope="module")
def project():
    assert succeeds("docker", "info"), "needs a Docker engine that answers `docker info`"
    return f"tracefleet-check-{secrets.token_hex(4)}"


@pytest.fixture(scope="module")
def images(project, tmp_path_factory):
    with closing(Images(project, tmp_path_factory.mktemp("images"))) as made:
        made.prepare()
        engine = run("docker", "version", "--format", "{{.Server.Version}}")
        print(f"\nEngine {engine}, starting from {', '.join(made.chosen.values())}")
        yield made


@pytest.fixture(scope="module")
def lab(project, images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    command = find_compose() or [
        from_conda_forge(folder / "compose", "docker-compose") / "bin/docker-compose"
    ]
    with ComposeLab(folder, project, command, images.chosen) as made:
        try:
            made.compose("build")
            made.up()
            yield made
        finally:
            print(f"\nThe containers' logs are in {folder}/containers.log")
            (folder / "containers.log").write_text(made.compose("logs", "--no-color"))
            made.compose("down", "--volumes", "--timeout", "0")
            succeeds("docker", "rmi", made.image)
