"""Stored runs outlive releases. This is a simulated run in version 1, with its paths made plain."""

from pathlib import Path

from tests.parser.runs import warnings
from tracefleet_shared.chunks import file_chunks
from tracefleet_shared.evidence.bundle import unpack
from tracefleet_worker.parser.qualify import qualify

SEAL = "sha256:285322749dc2f1e24d5044801b36e5555af995cb74d660249875c7061b6aaee4"


def test_bundle_of_version_one_keeps_its_verdict(tmp_path):
    unpack(file_chunks(Path(__file__).with_name("run-v1.tar.zst")), tmp_path, 1 << 20)
    verdict = qualify(tmp_path, seal=SEAL).verdict
    assert verdict.good
    assert verdict.simulated
    assert warnings(verdict)["ccm_pmu_trend_deviation"] == -64.199
