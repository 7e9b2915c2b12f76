from storagebench.workloads.kvcache.mlperf_tool.config_file import parse_config
from storagebench.workloads.kvcache.users.autoscaler import Autoscaler


def scaler(mode, **rules):
    return Autoscaler(mode, 0.8, parse_config({"autoscaler": rules}, "test"))


def decide(autoscaler, users, read_p95=0.0, throughput=100.0, rising=True):
    for sample in range(10):
        autoscaler.sample(read_p95 * (1 if sample > 5 or not rising else 0.9), throughput)
    return autoscaler.decide(users)


def test_qos_mode_grows_under_the_target_and_holds_near_it():
    assert decide(scaler("qos"), 10, read_p95=0.01).users == 12
    assert decide(scaler("qos"), 1, read_p95=0.01).users == 2
    assert decide(scaler("qos"), 10, read_p95=0.08).users == 10
    assert decide(scaler("qos", max_users=11), 10).users == 11


def test_qos_mode_shrinks_after_two_rounds_over_the_target_and_then_rests():
    autoscaler = scaler("qos")
    assert [decide(autoscaler, 10, read_p95=0.5).users for _ in range(7)] == [
        10,
        8,
        10,
        10,
        10,
        10,
        8,
    ]


def test_saturation_is_halved_unless_latency_rises_at_flat_throughput():
    assert decide(scaler("qos"), 10, read_p95=0.5).saturation == 1
    assert decide(scaler("qos"), 10, read_p95=0.5, rising=False).saturation == 0.5


def test_capacity_mode_adds_users_until_throughput_stops_growing_twice():
    autoscaler, users, seen = scaler("capacity"), 100, []
    for throughput in (100, 150, 151, 120):
        decision = decide(autoscaler, users, throughput=throughput)
        users = decision.users
        seen.append((users, decision.is_final))
    assert seen == [(140, False), (168, False), (168, False), (168, True)]
