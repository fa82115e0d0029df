"""The settings that the check hands to an image build. No engine is needed."""

import configparser

from tests.compose import packages


def test_pips_index_certificates_and_wheels_reach_the_build(shell, monkeypatch):
    certificate, wheel = shell.write("ca.pem", "site CA"), shell.write("wheels/a.whl", "")
    file = "[global]\nindex-url = https://overridden.example\nproxy = http://proxy.example\n"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(shell.write("pip.conf", file)))
    monkeypatch.setenv("PIP_INDEX_URL", "https://ada:p%40ss@index.example/simple")
    monkeypatch.setenv("PIP_CERT", str(certificate))
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    root = shell.folder / "root"
    packages.write_settings(root, [])

    written = configparser.RawConfigParser()
    written.read(root / "etc/pip.conf")
    pip = written["global"]
    assert pip["index-url"] == "https://ada:p%40ss@index.example/simple"
    assert pip["proxy"] == "http://proxy.example"
    assert "site CA" in (root / pip["cert"].lstrip("/")).read_text()
    assert (root / pip["find-links"].lstrip("/") / "a.whl").exists()
