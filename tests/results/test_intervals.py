import numpy as np
import pytest
from scipy import stats

from tracefleet.answers.compare import intervals


def sample(count):
    return np.random.default_rng(count).normal(1, 2, count)


def test_student_agrees_with_scipy():
    expected = stats.ttest_1samp(sample(5), 0).confidence_interval(0.99)
    assert intervals.student(sample(5), 0.01)[1:] == pytest.approx(tuple(expected))


def test_two_samples_is_no_narrower_than_welch():
    welch = stats.ttest_ind(sample(4), sample(9), equal_var=False).confidence_interval(0.95)
    found = intervals.two_samples(sample(9), sample(4), 0.05)
    assert found.estimate == pytest.approx((welch.low + welch.high) / 2)
    assert 1 <= (found.high - found.low) / (welch.high - welch.low) < 1.5


@pytest.mark.parametrize("count", [6, 11, 40, 250, 700])
def test_signed_rank_ends_where_scipys_test_begins_to_reject(count):
    values = sample(count)
    _, low, high = intervals.signed_rank(values, 0.05)
    method = {"method": "exact"} if count <= 200 else {"method": "approx", "correction": True}
    for inside, outside in ((low + 1e-9, low - 1e-9), (high - 1e-9, high + 1e-9)):
        assert stats.wilcoxon(values - inside, **method).pvalue > 0.05
        assert stats.wilcoxon(values - outside, **method).pvalue <= 0.05


def test_five_pairs_cannot_give_ranks_95_percent():
    assert intervals.signed_rank(sample(5), 0.05) is None


@pytest.mark.parametrize("count", [10, 1000])
@pytest.mark.parametrize("others", [[], [0.3, -0.1]])
def test_ties_at_zero_are_exactly_zero(count, others):
    assert intervals.signed_rank([0.0] * count + others, 0.05).estimate == 0


def test_two_outliers_do_not_mask_each_other():
    interval, outliers = intervals.screened([0.99, 1, 1.01, 1.02, 0.98, 9, 9.1], 0.05)
    assert (interval.estimate, outliers) == (pytest.approx(1), [9.1, 9])


@pytest.mark.parametrize("count", [4, 6, 9])
def test_screening_keeps_the_level(count):
    batches = np.random.default_rng(1).normal(size=(5000, count)).tolist()
    found = [intervals.screened(values, 0.1)[0] for values in batches]
    assert 0.05 < np.mean([not low <= 0 <= high for _, low, high in found]) <= 0.11


@pytest.mark.parametrize("count", [8, 11, 40, 700])
def test_the_sign_interval_is_scipys_for_the_median(count):
    expected = stats.quantile_test(sample(count)).confidence_interval(0.99)
    assert intervals.sign(sample(count), 0.01, noise=5)[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_few_signs_keep_the_level_at_the_noise_given(count):
    batches = np.random.default_rng(1).normal(0, 3, size=(5000, count)).tolist()
    found = [intervals.sign(values, 0.1, noise=3) for values in batches]
    assert np.mean([not low <= 0 <= high for _, low, high in found]) == pytest.approx(
        0.1, abs=0.015
    )


def test_the_largest_spread_is_exceeded_at_its_level():
    batches = np.random.default_rng(1).normal([[0], [50]], 3, size=(4000, 2, 3)).tolist()
    missed = [intervals.largest_spread(groups, 0.1) < 3 for groups in batches]
    assert np.mean(missed) == pytest.approx(0.1, abs=0.015)
