import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.measure.histogram import Histogram, bucket_bounds_ns

durations = st.lists(st.integers(1, 10**13), min_size=1, max_size=200)


def histogram_of(durations_ns):
    histogram = Histogram()
    for duration_ns in durations_ns:
        histogram.record(duration_ns)
    return histogram


@given(st.integers(0, 10**15))
def test_a_duration_lies_within_its_bucket(duration_ns):
    (bucket,) = histogram_of([duration_ns]).counts
    low, high = bucket_bounds_ns(bucket)
    assert low <= duration_ns <= high < bucket_bounds_ns(bucket + 1)[0]


@given(durations, st.sampled_from([50, 95, 99, 99.9]))
def test_percentiles_are_within_one_percent(durations_ns, percent):
    samples = sorted(durations_ns * math.ceil(1000 / len(durations_ns)))
    exact_ns = samples[math.ceil(round(len(samples) * percent / 100, 6)) - 1]
    found = histogram_of(samples).percentile_seconds(percent)
    assert found == pytest.approx(exact_ns / 1e9, rel=0.008)


@given(durations, durations)
def test_merging_equals_recording_together(first, second):
    merged = histogram_of(first)
    merged.merge(histogram_of(second))
    assert merged == histogram_of(first + second)


@pytest.mark.parametrize(("percent", "needed"), [(50, 1), (95, 20), (99, 100), (99.99, 10_000)])
def test_a_percentile_needs_enough_samples(percent, needed):
    assert histogram_of([5] * (needed - 1)).percentile_seconds(percent) is None
    assert histogram_of([5] * needed).percentile_seconds(percent) == 5e-9
