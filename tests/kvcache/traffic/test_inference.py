"""What is inferred from a request trace holds for all its rows, or is refused or flagged."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import storagebench
from storagebench.errors import Refused
from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench.workloads.kvcache.traffic.reader import Stated, open_request_trace

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
BURSTGPT = "Timestamp,Request tokens,Response tokens\n"
UNIX = 1_700_000_000


def lines(*rows):
    return "".join(json.dumps({"output_length": 9} | row) + "\n" for row in rows)


def shaped(*shapes):
    """A request a second for each pair of tokens and id count."""
    return lines(
        *(
            {"timestamp": 1000 * n, "input_length": tokens, "hash_ids": list(range(ids))}
            for n, (tokens, ids) in enumerate(shapes)
        )
    )


def timed(times, header=None):
    if header:
        return header + "".join(f"{time},100,9\n" for time in times)
    return lines(*({"timestamp": time, "input_length": 100} for time in times))


def turn(session, tokens, ids=None, **more):
    return {"session_id": session, "input_length": tokens, "hash_ids": ids} | more


@pytest.fixture
def trace(tmp_path):
    def trace(*texts, **stated):
        for name, text in zip("abc", texts, strict=False):
            (tmp_path / f"{name}.jsonl").write_text(text)
        return open_request_trace(tmp_path, stated=Stated(**stated))

    return trace


def said(trace):
    return " ".join(caveat.message for caveat in trace.caveats)


def reused_tokens(trace):
    seen, reused = set(), 0
    for request in trace.requests():
        reused += trace.block_tokens * len(seen.intersection(request.block_ids))
        seen.update(request.block_ids)
    return reused


@pytest.mark.parametrize("size", [16, 100, 512, 768, 1056, 16_384])
def test_any_block_size_is_found(trace, size):
    found = trace(shaped((200 * size, 200), (200 * size + 1, 201)))
    assert (found.block_tokens, found.caveats) == (size, ())


def test_rows_far_down_decide_the_block_size_too(trace):
    found = trace(shaped(*[(100, 0)] * 300, *[(100, 1)] * 300, (6144, 8)))
    assert (found.block_tokens, found.reading.block_tokens_basis) == (768, "inferred")


def test_a_block_size_that_the_rows_leave_open_is_flagged_and_can_be_stated(trace):
    assert "blocks of 513 to 1,535 tokens; 1,024 was taken" in said(trace(shaped((1536, 2))))
    stated = trace(shaped((1536, 2)), block_tokens=768)
    assert (stated.block_tokens, stated.caveats) == (768, ())


def test_ids_that_cover_only_the_start_of_prompts(trace):
    assert "line 21" in said(trace(shaped(*[(4096, 8)] * 20, (4096, 2))))
    half = shaped((4096, 8), (4096, 2))
    with pytest.raises(Refused, match=r"No block size fits.*--trace-block-tokens"):
        trace(half)
    assert "1 request are too few" in said(trace(half, block_tokens=512))


@pytest.mark.parametrize("header", [None, AZURE, BURSTGPT])
@pytest.mark.parametrize(("unit", "ticks"), [("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)])
def test_unix_times_in_any_unit(trace, header, unit, ticks):
    found = trace(timed([(UNIX + 2 * n) * int(ticks) for n in range(30)], header))
    assert found.summary().seconds == pytest.approx(58)
    assert (found.reading.time_unit, found.reading.time_unit_basis) == (unit, "inferred")
    assert bool(found.caveats) == (header is None and unit == "s")


@pytest.mark.parametrize(
    ("header", "step", "unit"), [(None, 2, "s"), (AZURE, 2000, "ms"), (BURSTGPT, 2_000_000, "us")]
)
def test_relative_times_in_another_unit_are_flagged_and_can_be_stated(trace, header, step, unit):
    text = timed(range(0, 30 * step, step), header)
    assert "--trace-time-unit" in trace(text).caveats[0].remedy
    stated = trace(text, time_unit=unit)
    assert (stated.summary().seconds, stated.caveats) == (pytest.approx(58), ())


def test_a_long_count_of_milliseconds_is_not_taken_for_unix_time(trace):
    assert trace(timed([10**9, 14 * 10**8])).summary().seconds == pytest.approx(400_000)


@pytest.mark.parametrize(
    ("texts", "stated", "cause"),
    [
        ([shaped((2048, 128)), shaped((2048, 4))], {}, r"a.jsonl has blocks of 16 .*b.jsonl .*512"),
        ([shaped((6144, 8))], {"block_tokens": 512}, "line 1: 8 hash_ids are too few"),
        ([shaped((6144, 8))], {"block_tokens": 1024}, "line 1: 8 hash_ids are too many"),
        ([timed([UNIX]), timed([UNIX * 1000])], {}, "a.jsonl has times in seconds, but .*b.jsonl"),
        ([timed([UNIX, UNIX * 1000])], {}, "line 2: .* another unit"),
        ([timed([0, 5, UNIX])], {}, "line 3: .* another unit"),
        ([timed([5, "2023-11-16 18:15:46"], AZURE)], {}, "line 3: .* another unit"),
        ([timed([UNIX * 1000], AZURE)], {"time_unit": "s"}, "Give --trace-time-unit ms"),
        ([timed([20231116181546], AZURE)], {}, "too large for seconds"),
        ([timed(["15:46.6"], AZURE)], {}, "spreadsheet has cut the times short. Use the original"),
        ([timed(["1.70016E+12"], AZURE)], {}, "spreadsheet has cut the times short"),
        ([timed([1], AZURE) + "TIMESTAMP,GeneratedTokens,ContextTokens\n"], {}, "another order"),
        ([timed([0]) + lines({"chat_id": 1})], {}, "line 2: the file mixes Bailian"),
        ([lines(turn("a", 5, timestamp=0), turn("b", 5, delay=1))], {}, "line 2: its session"),
        ([lines(turn("a", 5), turn("a", 5, delay=-1))], {}, "line 2: delay is negative"),
        ([lines(turn("a", 5, [1]), turn("a", 9, [1]))], {"turns": "new"}, "they are whole"),
    ],
    ids=range(16),
)
def test_what_the_rows_contradict_is_refused(trace, texts, stated, cause):
    with pytest.raises(Refused, match=cause):
        trace(*texts, **stated)


@pytest.mark.parametrize(
    ("texts", "caveat"),
    [
        ([timed([9000, 5000, 0])], "not in order of time: 2 requests"),
        ([timed([UNIX, UNIX + 9], BURSTGPT), timed([UNIX + 1], BURSTGPT)], "b.jsonl starts before"),
        ([timed(["11/16/2023 18:15"] * 10, AZURE)], "have no seconds"),
        ([lines(turn("a", 5), turn("b", 5))], "all its sessions start at once"),
        ([lines(turn("a", 5, timestamp=0), turn("a", 9, timestamp=5))], "hold the whole prompt"),
        ([lines(turn("a", n), turn("a", n)) for n in (1, 2)], "start afresh"),
    ],
    ids=range(6),
)
def test_what_stays_in_doubt_is_flagged(trace, texts, caveat):
    assert caveat in said(trace(*texts))


def test_files_with_relative_and_unix_times_follow_each_other(trace):
    found = trace(timed([0, 4000]), timed([UNIX * 1000, UNIX * 1000 + 3000]))
    assert [r.arrival_seconds for r in found.requests()] == pytest.approx([0, 4, 4, 7])


def test_a_copy_is_played_once(trace, tmp_path):
    text = shaped((512, 1), (1024, 2))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    found = trace(text, text.replace("\n", "\r\n"))
    assert found.summary().requests == len(list(found.requests())) == 2
    assert "a.jsonl.gz is a copy of a.jsonl" in said(found)


def test_output_lengths_may_be_left_out(trace):
    found = trace(shaped((1024, 2), (1536, 3)).replace('"output_length": 9, ', ""))
    assert reused_tokens(found) == 1024
    assert "output_length is missing from 2" in said(found)


def test_session_turns_add_to_their_prompts_and_interleave(trace):
    found = trace(
        lines(
            turn("a", 1024, [1, 2], timestamp=0),
            turn("a", 512, [3], delay=2000),
            turn("b", 1024, [1, 4], timestamp=500),
            turn("b", 512, [3], delay=3000),
        )
    )
    played = [(r.arrival_seconds, r.context_tokens) for r in found.requests()]
    assert played == [(0, 1024), (0.5, 1024), (2, 1536), (3.5, 1536)]
    assert (found.summary().prompt_tokens, reused_tokens(found), found.caveats) == (5120, 2560, ())


@pytest.mark.parametrize("later", [{"delay": 5}, {"timestamp": 5}])
def test_turns_that_repeat_their_sessions_start_are_whole(trace, later):
    found = trace(lines(turn("a", 512, [1], timestamp=0), turn("a", 1024, [1, 2], **later)))
    assert (found.summary().prompt_tokens, found.reading.turns, found.caveats) == (
        1536,
        "whole",
        (),
    )


@given(lengths=st.lists(st.integers(1, 40), min_size=2, max_size=6))
def test_a_turn_reuses_exactly_the_whole_blocks_before_it(tmp_path_factory, lengths):
    path = tmp_path_factory.mktemp("sessions") / "trace"
    path.write_text(lines(*(turn(name, n, delay=1) for name in "ab" for n in lengths)))
    requests = list(open_request_trace(path, stated=Stated(block_tokens=8)).requests())
    seen = set()
    for index, request in enumerate(requests):
        earlier = sum(lengths[: index // 2])
        assert request.context_tokens == earlier + lengths[index // 2]
        assert len(set(request.block_ids)) == -(-request.context_tokens // 8)
        assert seen & set(request.block_ids) == set(request.block_ids[: earlier // 8])
        seen.update(request.block_ids)


def test_the_plan_and_the_sizing_show_the_reading(tmp_path):
    (path := tmp_path / "trace").write_text(shaped(*[(6144, 8)] * 20))
    sizing = size_cache(SizingSpec.parse({"request-trace": str(path)}))
    assert (sizing.best_token_hit_ratio, sizing.traffic.trace.block_tokens) == (0.95, 768)
    plan = storagebench.plan("kvcache", request_trace=path, trace_time_unit="s")
    assert plan.model_dump()["trace"]["time_unit_basis"] == "stated"
    assert "times in seconds as stated, 768 tokens an id" in " ".join(plan.summary)


@pytest.mark.parametrize(
    "flag", [{"trace_time_unit": "s"}, {"trace_block_tokens": 16}, {"trace_turns": "new"}]
)
def test_a_flag_that_the_trace_leaves_idle_is_refused(tmp_path, flag):
    (path := tmp_path / "trace").write_text(timed(["2023-11-16 18:15:46"], AZURE))
    for traffic in ({"request_trace": path}, {}):
        with pytest.raises(Refused, match="has no effect"):
            storagebench.plan("kvcache", **traffic, **flag)
