import threading

from storagebench.measure.meters import Meters, Totals


def test_draining_while_threads_count_loses_nothing():
    meters, drained = Meters(), Totals()

    def count():
        for _ in range(5000):
            meters.request("write", 3, 1000)

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        drained.merge(meters.drain())
    drained.merge(meters.drain())

    assert drained["storage.write.bytes"] == 60_000
    assert drained.histograms["storage.write.request"].count == 20_000
    assert meters.drain() == Totals()
