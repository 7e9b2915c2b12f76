import pytest

from tests.product import outcomes
from tests.runs.synthetic import STEP_BYTES, heartbeat, result_of

HALF = {"storage.write.bytes": STEP_BYTES // 2}


def two_ranks(seconds=(40, 40), extra=None, samples=100, step=0):
    return [
        heartbeat(0, step, seconds[0], HALF | (extra or {}), samples=samples),
        heartbeat(1, step, seconds[1], HALF),
    ]


def steps_of(*seconds):
    heartbeats = [one for n, s in enumerate(seconds) for one in two_ranks((s, s), step=n)]
    return result_of(heartbeats, steps=len(seconds))


def one_long_step(early_bytes, late_bytes):
    amounts = [early_bytes] * 20 + [late_bytes] * 20
    heartbeats = [
        heartbeat(0, 0, n / 2, {"storage.write.bytes": a}, done=False)
        for n, a in enumerate(amounts)
    ]
    return result_of([*heartbeats, heartbeat(0, 0, 20, {})], ranks=1)


def test_a_step_lasts_until_its_slowest_rank():
    (phase,) = result_of(two_ranks((1, 4))).phases
    assert (phase.seconds, phase.steps[0].first_done_seconds) == (4, 1)
    assert phase.bytes_per_second == STEP_BYTES / 4


def test_the_headline_is_bytes_over_time_and_the_mean_of_rates_is_named_apart():
    (phase,) = steps_of(1, 9).phases
    assert phase.bytes_per_second == STEP_BYTES / 5
    assert phase.mlperf_mean_bytes_per_second == pytest.approx(STEP_BYTES * 5 / 9)


def test_a_rank_that_starts_late_is_timed_from_the_first_on_its_host_only():
    one_after_the_other = [heartbeat(0, 0, 1, HALF), heartbeat(1, 0, 2, HALF, started_seconds=1)]
    assert result_of(one_after_the_other).phases[0].seconds == 2
    assert result_of(one_after_the_other, hosts="ab").phases[0].seconds == 1


def device(share):
    return result_of(
        two_ranks(extra={"device.read.bytes": 0, "device.write.bytes": int(share * STEP_BYTES)})
    )


def two_full_cores(request_bytes):
    extra = {"cpu_ns": 80 * 10**9, "storage.write.requests": STEP_BYTES // request_bytes}
    return result_of(two_ranks(extra=extra))


def busy_host(percent):
    return result_of(two_ranks(extra={"host.cpu_busy_ms": percent, "host.cpu_total_ms": 100}))


def cached(share):
    read = {
        "storage.read.bytes": 100,
        "cache.probed_bytes": 100,
        "cache.cached_bytes": int(share * 100),
    }
    return result_of(two_ranks(extra=read))


@pytest.mark.parametrize(
    ("rule", "doubtful", "sound"),
    [
        ("too-short", lambda: steps_of(29), lambda: steps_of(15, 15)),
        ("few-samples", lambda: result_of(two_ranks(samples=99)), lambda: steps_of(1)),
        (
            "stragglers",
            lambda: result_of(two_ranks((10, 16))),
            lambda: result_of(two_ranks((10, 14))),
        ),
        ("unsteady", lambda: steps_of(1, 1, 2), lambda: steps_of(1, 1, 1.1)),
        ("unsteady", lambda: one_long_step(900, 500), lambda: one_long_step(900, 850)),
        ("device-counters", lambda: device(0.97), lambda: device(0.99)),
        ("device-counters", lambda: device(1.03), lambda: device(1.01)),
        ("cached-reads", lambda: cached(0.02), lambda: cached(0)),
        (
            "client-bound",
            lambda: result_of(two_ranks(extra={"data_wait_ns": 10 * 10**9})),
            lambda: result_of(two_ranks(extra={"data_wait_ns": 6 * 10**9})),
        ),
        (
            "client-bound",
            lambda: result_of(two_ranks(extra={"cpu_ns": 150 * 10**9})),
            lambda: result_of(two_ranks(extra={"cpu_ns": 100 * 10**9})),
        ),
        ("client-bound", lambda: two_full_cores(640 << 10), lambda: two_full_cores(4 << 20)),
        ("client-bound", lambda: busy_host(90), lambda: busy_host(80)),
    ],
)
def test_each_doubt_is_raised_by_one_run_and_not_by_another(rule, doubtful, sound):
    assert outcomes(doubtful(), rule) == {"warning"}
    assert outcomes(sound(), rule) == {"pass"}


def test_one_lost_byte_fails_the_run():
    short = result_of(two_ranks(extra={"storage.write.bytes": STEP_BYTES // 2 - 1}))
    assert (outcomes(short, "planned-bytes"), short.exit_code) == ({"fail"}, 1)
    assert (outcomes(steps_of(1), "planned-bytes"), steps_of(1).exit_code) == ({"pass"}, 0)


def test_what_was_not_measured_is_neither_zero_nor_a_pass():
    result = steps_of(1)
    assert result.phases[0].cached_share is result.phases[0].device_bytes is None
    assert result.tiers["storage"].read.bytes_per_second is None
    assert outcomes(result, "device-counters") == outcomes(result, "verification") == {"unchecked"}
