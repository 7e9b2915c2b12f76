import json

from tests.product import command

NODE = ("--hardware", "8xh200-tp8", "--model", "llama3.1-70b-instruct")


def test_datasize_of_a_trace_on_a_hardware_profile(test_data):
    trace = ("--request-trace", test_data / "traces/mooncake_synthetic_trace.jsonl")
    flags = ("--capacity-blocks", "1000,5859", "--cpu-mem-gb", 100, "--json")
    sizing = command("kvcache", "datasize", *NODE, *trace, *flags).document
    assert (sizing["bytes_per_token"], sizing["bytes_per_token_per_rank"]) == (327_680, 40_960)
    assert [point["hit_blocks"] for point in sizing["curve"]] == [10_050, 37_703]
    assert sizing["curve"][0]["capacity_bytes"] == 1000 * 512 * 327_680
    assert sizing["tiers"]["cpu"]["capacity_bytes"] == 100 << 30


def test_datasize_sizes_a_preset_as_it_would_run():
    small = ("--num-users", 2, "--duration", 3, "--json")
    assert command("kvcache", "datasize", *small).document["pattern"] == "paged"
    sizing = command("kvcache", "datasize", "--preset", "mlperf-kv-3", *small).document
    assert (sizing["model"], sizing["pattern"]) == ("llama3.1-70b-instruct", "mlperf")


def test_datasize_counts_a_presets_warm_up_as_traffic():
    flags = ("--preset", "lmcache-8xh200", "--duration", 10, "--json")
    sizing = command("kvcache", "datasize", *flags).document
    assert sizing["traffic"]["seconds"] > 600
    assert sizing["best_token_hit_ratio"] > 0


def test_a_bad_row_names_its_file_and_line(tmp_path):
    path = tmp_path / "[bold]trace.jsonl"
    row = {"timestamp": 0, "input_length": 9, "output_length": 1, "hash_ids": [1]}
    path.write_text(json.dumps(row) + "\n" + json.dumps(row | {"input_length": "many"}))
    refused = command("kvcache", "datasize", "--request-trace", path)
    assert refused.code == 2
    assert f"{path}, line 2: input_length is 'many'" in refused.stderr


def test_export_fio(test_data, tmp_path):
    trace = test_data / "traces/reference-io-trace.csv"
    exported = command("kvcache", "export-fio", trace, "--output", tmp_path / "kv.fio")
    assert exported.code == 0
    assert f"fio {tmp_path}/kv.fio" in exported.stdout
    lines = [line.split() for log in tmp_path.glob("*.iolog") for line in log.open()]
    assert sum(int(line[4]) for line in lines if line[2] == "write") == 4_028_006_400
