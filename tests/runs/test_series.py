import threading

import pytest

from storagebench.errors import BadSetting, Refused, Stopped
from storagebench.runs.running.batch import Batch, plan_all, refuse_if_blocked
from storagebench.runs.running.stopping import CancelToken
from storagebench.runs.setup.options import RunOptions
from storagebench.runs.setup.presets import Preset, load_preset
from storagebench.runs.setup.series import describe_place

CHECKPOINTING = Preset.of_workload("checkpointing")


def requests(preset=CHECKPOINTING, flags=None, **series):
    return RunOptions.parse(series).requests(preset, flags or {})


def test_each_repeat_goes_through_all_values():
    runs = requests(repeat=2, sweep="io-threads=1, 4", time_between_runs="3s")
    assert [(run.spec.io_threads, describe_place(run.labels)) for run in runs] == [
        (1, "io-threads=1, repeat 1/2"),
        (4, "io-threads=4, repeat 1/2"),
        (1, "io-threads=1, repeat 2/2"),
        (4, "io-threads=4, repeat 2/2"),
    ]
    assert [run.pause_seconds for run in runs] == [0, 3, 3, 3]


def test_a_single_run_has_no_labels():
    assert [run.labels for run in requests()] == [{}]


def test_a_repeated_sweep_keeps_the_commas_in_its_values():
    layouts = ["tp=2,dp=2", "tp=4,pp=1"]
    runs = requests(flags={"save-layout": "tp=2"}, sweep=[f"restore-layout={x}" for x in layouts])
    assert [run.labels["sweep.restore-layout"] for run in runs] == layouts


def test_several_settings_give_every_combination():
    runs = requests(sweep=["--IO_THREADS=1,2", "target=/a,/b"])
    found = [(run.spec.io_threads, run.spec.checkpoint_folder) for run in runs]
    assert found == [(1, "/a"), (1, "/b"), (2, "/a"), (2, "/b")]


def test_a_run_without_the_swept_setting_is_made_once():
    runs = requests(load_preset("quickstart"), sweep="checkpoint-size=1MiB,2MiB")
    assert [(run.workload, run.labels["part"]) for run in runs] == [
        ("checkpointing", "1/2"),
        ("kvcache", "2/2"),
        ("checkpointing", "1/2"),
    ]


def test_hardware_profiles_can_be_swept():
    runs = requests(Preset.of_workload("kvcache"), sweep="hardware=1xh100,8xh200-tp8")
    assert [run.hardware for run in runs] == ["1xh100", "8xh200-tp8"]
    assert runs[0].spec != runs[1].spec


@pytest.mark.parametrize(
    ("series", "words"),
    [
        ({"sweep": "io-threads"}, "names no values"),
        ({"sweep": "io-threads=4"}, "only one value"),
        ({"sweep": "io-threads=1,,2"}, "empty value"),
        ({"sweep": "io-threads=1,1"}, "twice"),
        ({"sweep": "chunk-size=1MiB,1024k"}, "the same run"),
        ({"sweep": "io-thread=1,2"}, "Did you mean io-threads"),
        ({"sweep": "io-threads=1,many"}, "cannot be 'many'"),
        ({"sweep": "restore-layout=tp=4,pp=2"}, "hold commas"),
        ({"sweep": "results-dir=a,b"}, "one folder"),
        ({"sweep": "seed=1,2", "flags": {"seed": "3"}}, "both given and swept"),
        ({"sweep": "seed=1,2", "repeat": 600}, "at most 1,000"),
        ({"repeat": 0}, "repeat cannot be"),
        ({"time_between_runs": 5}, "no effect on a single run"),
    ],
)
def test_a_bad_series_is_refused_with_its_cause(series, words):
    with pytest.raises(BadSetting) as refusal:
        requests(**series)
    assert words in str(refusal.value)


def test_the_data_that_repeats_keep_must_fit_together(tmp_path):
    flags = {"target": str(tmp_path), "num-checkpoints-write": 1, "num-processes": 1}
    free_bytes = plan_all(requests(flags=flags))[0].document.targets[0].free_bytes
    flags["checkpoint-size"] = free_bytes // 4
    refuse_if_blocked(plan_all(requests(flags=flags, repeat=20)))
    with pytest.raises(Refused, match="data that earlier runs keep"):
        refuse_if_blocked(plan_all(requests(flags=flags | {"keep-data": True}, repeat=20)))


def test_a_stop_ends_the_pause_between_runs(tmp_path):
    flags = {"target": "null://", "checkpoint-size": "1MiB", "num-processes": 1}
    flags |= {"num-checkpoints-write": 1, "time-between-checkpoints": 0}
    flags |= {"results-dir": str(tmp_path)}
    batch = Batch.of(requests(flags=flags, repeat=2, time_between_runs="1h"))
    stop = CancelToken()
    results = batch.run(stop)
    assert next(results).labels == {"repeat": "1/2"}
    assert batch.folders[0].batch_is_running()
    threading.Timer(0.2, stop.request).start()
    with pytest.raises(Stopped):
        next(results)
    assert list(tmp_path.iterdir()) == [batch.folders[0].path]
