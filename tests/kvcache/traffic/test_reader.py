import gzip
import json
from itertools import islice

import pytest

from storagebench.errors import Refused
from storagebench.workloads.kvcache.policy import Request, Segment
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter
from storagebench.workloads.kvcache.traffic.reader import open_request_trace

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"


def mooncake(*rows, **extra):
    names = ("timestamp", "input_length", "hash_ids")
    fields = (dict(zip(names, row, strict=True), output_length=5, **extra) for row in rows)
    return "".join(json.dumps(row) + "\n" for row in fields)


def chat(*lengths):
    speakers = ("human", "gpt")
    messages = [{"from": speakers[n % 2], "value": "x" * size} for n, size in enumerate(lengths)]
    return {"id": "../not a key", "conversations": messages}


@pytest.fixture
def trace(tmp_path):
    def trace(text, **options):
        path = tmp_path / "any name"
        path.write_bytes(gzip.compress(text.encode()))
        return open_request_trace(path, **options)

    return trace


@pytest.mark.parametrize(
    ("name", "trace_format", "requests", "prompt_tokens", "output_tokens"),
    [
        ("AzureLLMInferenceTrace_conv.csv", "azure", 19_366, 22_361_870, 4_088_665),
        ("AzureLLMInferenceTrace_code.csv", "azure", 8_819, 18_059_974, 245_896),
    ],
)
def test_azure_totals(test_data, name, trace_format, requests, prompt_tokens, output_tokens):
    trace = open_request_trace(test_data / "traces" / name)
    summary = trace.summary()
    assert (trace.format, trace.block_tokens) == (trace_format, None)
    assert (summary.requests, summary.prompt_tokens) == (requests, prompt_tokens)
    assert sum(request.output_tokens for request in trace.requests()) == output_tokens
    assert 3400 < summary.seconds < 3600


def test_mooncake_totals(test_data):
    trace = open_request_trace(test_data / "traces/mooncake_conversation_trace.jsonl")
    summary = trace.summary()
    assert (trace.format, trace.block_tokens) == ("mooncake", 512)
    assert (summary.requests, summary.longest_prompt_tokens) == (12_031, 126_195)
    assert summary.seconds == pytest.approx(3536.999)


def test_failed_burstgpt_requests_are_counted_and_not_served(test_data):
    trace = open_request_trace(test_data / "traces/burstgpt_head30.csv")
    assert trace.format == "burstgpt"
    assert trace.summary()[:2] == (29, 1)
    assert [request.arrival_seconds for request in trace.requests(speedup=10)][:2] == [0, 4]


def test_burstgpt_columns_are_found_by_name(trace):
    header = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens\n"
    (request,) = trace(header + "7,s1,3,GPT-4,100,20\n").requests()
    assert (request.context_tokens, request.output_tokens) == (100, 20)


def test_cycles_follow_each_other_and_share_nothing(trace):
    recorded = trace(mooncake((1000, 600, [0, 1]), (3000, 600, [0, 2])))
    requests = list(recorded.requests(cycles=2, speedup=2))
    assert [request.arrival_seconds for request in requests] == [0, 1, 2, 3]
    assert len({request.key for request in requests}) == 4
    assert len({block for request in requests for block in request.block_ids}) == 6
    endless = list(islice(recorded.requests(cycles=0, speedup=0), 9))
    assert [request.arrival_seconds for request in endless] == [0] * 9


def test_the_block_size_is_read_from_the_id_counts(trace):
    assert trace(mooncake((0, 130, [1, 2, 3]), (0, 64, [1]))).block_tokens == 64
    assert trace(mooncake((0, 60, [1]))).block_tokens == 512
    assert trace(mooncake((0, 60, []))).block_tokens is None


def test_bailian_ids_are_made_to_cover_their_prefix(trace):
    rows = (0.0, 32, [1, 7]), (1.5, 32, [2, 7]), (2.0, 48, [1, 7, 7])
    recorded = trace(mooncake(*rows, chat_id=1, parent_chat_id=-1))
    first, other, longer = recorded.requests()
    assert (recorded.format, recorded.block_tokens, other.arrival_seconds) == ("bailian", 16, 1.5)
    assert not set(first.block_ids) & set(other.block_ids)
    assert longer.block_ids[:2] == first.block_ids
    assert len(set(longer.block_ids)) == 3


def test_ids_and_numbers_written_as_text_or_with_a_point(trace):
    rows = ("0", "600", ["3", "9f2c"]), (1.0, 600.0, [3.0, "9f2c"])
    first, second = trace(mooncake(*rows)).requests()
    assert first.block_ids == second.block_ids
    assert (first.block_ids[0], first.context_tokens, second.context_tokens) == (3, 600, 600)


def test_a_later_sharegpt_turn_carries_the_earlier_ones(trace):
    recorded = trace(json.dumps([chat(400, 80, 40, 8), chat(12), chat(4, 4)]), max_conversations=1)
    first, second = recorded.requests()
    assert (first.context_tokens, first.output_tokens, second.context_tokens) == (100, 20, 30)
    assert second.earlier_turns == (Segment(first.key, 100),)
    assert recorded.summary().prompt_tokens == 230
    _, alone = recorded.requests(history=False)
    assert (alone.context_tokens, alone.earlier_turns) == (10, ())


def test_a_sharegpt_accent_counts_with_its_letter(trace):
    (request,) = trace(json.dumps(chat(40, 4)).replace("xx", "xe\u0301")).requests()
    assert request.context_tokens == 10


def test_sharegpt_users_take_turns_in_a_seeded_order(trace):
    recorded = trace(json.dumps([chat(4, 4, 4, 4)] * 10))
    keys = [request.key for request in recorded.requests(users=5, seed=1)]
    assert "".join(key[-1] for key in keys) == "1111122222" * 2
    assert keys == [request.key for request in recorded.requests(users=5, seed=1)]
    assert keys != [request.key for request in recorded.requests(users=5, seed=2)]


def test_a_folder_or_pattern_is_read_in_order_and_a_restarted_clock_is_a_new_recording(tmp_path):
    (tmp_path / "README.md").write_text("Not a trace")
    for number, times in ((1, (0, 5000)), (2, (9000,)), (10, (0, 1000))):
        text = mooncake(*((time, 10, [1]) for time in times))
        (tmp_path / f"part_{number}.jsonl").write_text(text)
    for location in (tmp_path, tmp_path / "part_*"):
        requests = list(open_request_trace(location).requests())
        assert [request.arrival_seconds for request in requests] == [0, 5, 9, 9, 10]
        assert [request.block_ids == [1] for request in requests] == [True] * 3 + [False] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (mooncake((0, 10, [1]), (1, -4, [1])), "any name, line 2: input_length is '-4'"),
        (mooncake((0, 10, [1]), (None, 4, [1])), "line 2: timestamp"),
        (mooncake((0, 10, [None])), "line 1: hash_ids holds None"),
        (mooncake(*[(0, 600, [1, 2])] * 3, (0, 9, [1, 2])), "line 4: 2 hash_ids are too many"),
        (mooncake((0, 10**9, [1])), "over the limit"),
        ('{"timestamp": 0, "hash_ids": [3]}', "line 1: the request has no input_length"),
        (AZURE + "500,1,1\n100,1,1\n", "line 3: its time is 400 s before"),
        (AZURE, "holds no requests"),
        ('[{"conversations": []}]', "holds no requests"),
        ('[\n{"conversations": 3}]', "line 2: it has no list of messages"),
        (json.dumps(chat(*[1] * 5001)), "over the limit of 5,000 messages"),
        ('{"prompt": "hello"}', "not a request of a known format"),
        ("Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n", "kvcache replay"),
    ],
    ids=range(13),
)
def test_a_bad_trace_is_refused_with_its_cause(trace, text, cause):
    with pytest.raises(Refused, match=cause):
        trace(text).summary()


def test_slight_disorder_keeps_the_file_order(trace):
    requests = trace(AZURE + "10,1,1\n14,2,1\n13,3,1\n").requests()
    assert [(r.arrival_seconds, r.context_tokens) for r in requests] == [(0, 1), (4, 2), (4, 3)]


@pytest.mark.parametrize(("block_tokens", "blocks", "shared"), [(256, 7, 4), (1024, 1, 1)])
def test_recutting_a_trace_keeps_the_shared_prefix(block_tokens, blocks, shared):
    blocking = BlockSplitter(block_tokens, trace_block_tokens=512)
    one, _ = blocking.split(Request(0, "a", 1900, 1, block_ids=[1, 2, 3, 4]))
    two, _ = blocking.split(Request(0, "b", 1900, 1, block_ids=[1, 2, 5, 6]))
    assert len(set(one)) == blocks
    assert set(one) & set(two) == set(one[:shared])


def test_blocks_of_a_conversation_depend_on_all_that_came_before():
    split = BlockSplitter(100).split
    first, _ = split(Request(0, "one", 250, 1))
    second, tokens = split(Request(0, "two", 160, 1, earlier_turns=(Segment("one", 250),)))
    prompted, _ = split(Request(0, "one", 250, 1, system_prompt=Segment("system", 5)))
    assert (len(first), len(set(second)), tokens) == (2, 4, 410)
    assert second[:2] == first
    assert not set(prompted) & set(first)
