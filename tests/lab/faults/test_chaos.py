import pytest

from tests.harness import chaos, promises


@pytest.mark.timeout(400)
def test_the_promises_hold_under_every_kind_of_fault(tmp_path, real_redis, real_s3):
    violations, summary = chaos.run(tmp_path, real_redis, real_s3, jobs=60, faults=17, seed=1)
    assert not any(violations.values()), violations
    assert len(summary["faults"]) == 15
    assert summary["good"] >= 58
    assert summary["good on two hosts"] >= 18
    assert summary["good on the released host"]


@pytest.mark.timeout(400)
def test_the_checker_fails_when_guards_are_switched_off(tmp_path, real_redis, real_s3):
    violations, _ = chaos.run(
        tmp_path,
        real_redis,
        real_s3,
        jobs=24,
        faults=2,
        seed=1,
        without=list(chaos.WITHOUT),
        kinds=[chaos.Chaos.kill_busy_engine],
    )
    broken = {promise for promise, found in violations.items() if found}
    assert broken >= {promises.NO_OVERLAP, promises.RESTORED, promises.NEVER_LOST}
