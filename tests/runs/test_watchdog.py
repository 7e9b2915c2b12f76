from storagebench.cluster.group import START_SECONDS
from storagebench.harness.heartbeat import HEARTBEAT_SECONDS
from storagebench.runs.running.watchdog import Watchdog
from tests.runs.synthetic import heartbeat


def after(seconds, progressing_by_rank):
    watchdog = Watchdog(2, 10, {0: "a", 1: "b"})
    for _ in range(round(seconds / HEARTBEAT_SECONDS)):
        watchdog.tick()
        for rank, progressing in progressing_by_rank.items():
            heard = heartbeat(rank, 0, 1, {})
            heard.progressing = progressing
            watchdog.heard(heard)
    return watchdog.stalled()


def test_a_stalled_rank_is_named_with_its_host_and_phase():
    assert after(10, {0: True, 1: False}) is None
    assert "Rank 1 on b made no progress for 10.0 s during write" in str(after(12, {0: 1, 1: 0}))


def test_storage_that_stalls_every_rank_is_not_blamed_on_the_launcher():
    assert "Rank 0 on a and 1 more made no progress" in str(after(12, {0: False, 1: False}))


def test_ranks_get_longer_to_start_but_not_forever():
    assert after(START_SECONDS, {0: True}) is None
    assert "rank 0 started; rank 1 did not" in str(after(START_SECONDS + 2, {0: True}))
