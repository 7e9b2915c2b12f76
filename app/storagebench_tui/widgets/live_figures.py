"""The lines of the Live screen that every workload has: headline, traffic, client and findings."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from storagebench.checks import Outcome, failures
from storagebench.cluster.inventory import machines
from storagebench.formats.tables import printable
from storagebench.harness.result import Result, Traffic
from storagebench.runs.record.state import RunState
from storagebench.units import (
    NS_PER_SECOND,
    count_of,
    format_bytes,
    format_clock,
    format_rate,
    format_seconds,
    format_share,
)
from storagebench.view import LivePanes, Note
from storagebench_tui.report.details import TrafficRow, traffic_rows
from storagebench_tui.report.findings import (
    OUTCOME_STYLES,
    OUTCOME_WORDS,
    expected_sentence,
    is_expected,
    outcome_word,
)
from storagebench_tui.report.progress import stage_label
from storagebench_tui.report.text import (
    DIRECTION_COLOURS,
    MUTED,
    TIER_COLOURS,
    TIER_NAMES,
    TONE_STYLES,
    bar,
    cut,
    line,
    spread_out,
    trend,
)
from storagebench_tui.watch import Frame

RATE_WINDOW_POINTS = 4
_ENDINGS = {"completed": "green", "stopped": "yellow", "failed": "red", "lost": "red"}
_BUSY_SHARE = 0.85


def badge(word: str, colour: str) -> Text:
    return Text(f" {word.upper()} ", f"bold reverse {colour}")


def rate_now(frame: Frame, counter: str) -> float | None:
    if frame.result.status != "running":
        return None
    points = list(frame.state.recent)[-RATE_WINDOW_POINTS:]
    seconds = sum(point.seconds for point in points)
    return sum(point.counters.get(counter, 0) for point in points) / seconds if seconds else 0


def headline_lines(frame: Frame, view: str, place: str, width: int) -> Iterator[Text]:
    """`view` is what the viewer is doing to the run, if anything: frozen, replay, stopping."""
    state, result = frame.state, frame.result
    title = line((f"{result.workload}  ", "bold blue"), (printable(result.plan.title), "bold"))
    yield spread_out(title, line((printable(place), MUTED)), width)
    word: str
    if result.status != "running":
        word, colour, stage = result.status, _ENDINGS[result.status], "partial" * result.partial
    elif state.sample.step is None:
        word, colour, stage = "untimed", MUTED, state.sample.stage
    else:
        word, colour, stage = "measuring", "green", stage_label(state)
    left = line(line(badge(view, "yellow"), " ") if view else "", badge(word, colour))
    left.append(f" {printable(stage)}")
    left.pad_right(max(24 - left.cell_len, 1))
    clock = format_clock(state.t)
    if state.t < frame.last_t:
        clock += f" / {format_clock(frame.last_t)}"
    right = line((f" {frame.progress:4.0%}", "bold"), (f"  {clock}", MUTED))
    room = width - left.cell_len - right.cell_len
    yield line(left, bar(frame.progress, room, "blue"), right)


def row_lines(panes: LivePanes, width: int) -> Iterator[Text]:
    """A workload's own figures."""
    for row in panes.side_rows:
        if isinstance(row, Note):
            yield line((printable(row.text), MUTED))
            continue
        figure = (f"{row.figure:>11}", TONE_STYLES[row.tone] or "bold")
        note = f" {printable(row.note)}".rjust(min(width, 44) - 21)
        yield line((cut(row.label, 10), MUTED), figure, (note, MUTED))


def timed_rows(result: Result) -> list[TrafficRow]:
    return [row for row in traffic_rows(result) if not row.tier.modelled]


def _ops_per_second(traffic: Traffic) -> str:
    if not (traffic.bytes_per_second and traffic.bytes):
        return "-"
    return f"{traffic.ops * traffic.bytes_per_second / traffic.bytes:,.0f}"


def traffic_lines(frame: Frame, width: int, shows_ops: bool = False) -> Iterator[Text]:
    if not (rows := timed_rows(frame.result)):
        yield line(("This run does no I/O: its tiers are counted, not timed.", MUTED))
        return
    roomy, room = width >= 100, 9 if width >= 70 else 8
    running = frame.result.status == "running"
    with_ops = roomy or shows_ops
    percents = (50, 95, 99, 99.9, 99.99) if roomy else (50, 99) if with_ops else (50, 99, 99.9)
    heads = (
        f"{'':13}{'now' if running else 'moved':>11}{'mean':>11}" + f"{'ops/s':>{room}}" * with_ops
    )
    heads += "".join(f"{f'p{percent}':>{room}}" for percent in percents)
    trend_width = width - len(heads) - 2
    yield line((heads + ("  trend" if trend_width > 4 else ""), MUTED))
    for row in rows:
        counter, colour = f"{row.name}.{row.direction}.bytes", DIRECTION_COLOURS[row.direction]
        first = (
            format_rate(rate_now(frame, counter)) if running else format_bytes(row.traffic.bytes)
        )
        percentiles = row.traffic.latency_seconds.percentiles
        rates = [point.rate(counter) for point in frame.state.recent]
        yield line(
            (
                f"{TIER_NAMES[row.name] if row.direction == 'write' else '':8}",
                TIER_COLOURS[row.name],
            ),
            (f"{row.direction:5}", colour),
            f"{first:>11}",
            (f"{format_rate(row.traffic.bytes_per_second):>11}", "bold"),
            f"{_ops_per_second(row.traffic):>{room}}" * with_ops,
            *(f"{format_seconds(percentiles[percent]):>{room}}" for percent in percents),
            line("  ", trend(rates, trend_width, colour)) if trend_width > 4 else "",
        )


def _counted(state: RunState, counter: str) -> bool:
    return any(counter in totals.counters for totals in state.totals.values())


def client_lines(frame: Frame, width: int) -> Iterator[Text]:
    """The present while it runs; afterwards the mean over its timed phases."""
    state, result = frame.state, frame.result
    timed_seconds = sum(phase.seconds for phase in result.phases)

    def rate(counter: str) -> float | None:
        if not _counted(state, counter):
            return None
        if result.status == "running":
            return rate_now(frame, counter)
        total = sum(state.totals[phase.name][counter] for phase in result.phases)
        return total / timed_seconds if timed_seconds else None

    room = min((width - 9) // 2, 24)

    def gauge(label: str, share: float | None) -> Text:
        meter = bar(share, 2 * room - 6, "yellow" if (share or 0) > _BUSY_SHARE else "blue")
        return line((f"{label:8}", MUTED), meter, f"{format_share(share):>7}")

    def columns(label: str, *sides: tuple[str, str]) -> Text:
        """Each figure before its word, which gives way when there is little room."""
        cells = (
            line(f"{figure:>10}", (cut(f" {word}", room - 10), MUTED)) for figure, word in sides
        )
        return line((f"{label:8}", MUTED), Text(" ").join(cells))

    def pair(label: str, **counters: str) -> Text:
        return columns(label, *((format_rate(rate(name)), word) for word, name in counters.items()))

    busy, whole, ours = rate("host.cpu_busy_ms"), rate("host.cpu_total_ms"), rate("cpu_ns")
    gauges = state.sample.gauges if result.status == "running" else state.peak_gauges
    yield gauge("CPU", (busy or 0) / whole if whole else None)
    yield gauge("Memory", gauges.get("max.host_memory_share"))
    yield pair("Device", write="device.write.bytes", read="device.read.bytes")
    yield pair("Network", sent="host.network_out_bytes", recv="host.network_in_bytes")
    cores = "-" if ours is None else f"{ours / NS_PER_SECOND:.2f}"
    rank_bytes = format_bytes(gauges.get("max.rank_memory_bytes"))
    yield columns("This run", (cores, "cores"), (rank_bytes, "/rank"))


def traffic_note(frame: Frame) -> Text:
    plan, counted = frame.result.plan, frame.state.totals.values()
    if not timed_rows(frame.result):
        return line()
    call = f"call of up to {format_bytes(plan.io.chunk_bytes)}"
    note = line()
    for word, counter in (("failed", "storage.errors"), ("retried", "storage.retries")):
        if count := sum(totals[counter] for totals in counted):
            note.append(f"{count:,} {word}  ", "yellow")
    return note.append(f"latency per {call if plan.latency_of == 'request' else 'object'}")


def client_note(result: Result) -> str:
    if not result.hosts:
        return ""
    hosts = f"{count_of(len(result.hosts), 'host')}, " if len(result.hosts) > 1 else ""
    cores = count_of(sum(host.allowed_cpus for host in machines(result.hosts)), "core")
    return f"{hosts}{cores}" + ("" if result.status == "running" else ", while timed")


def outcome_counts(result: Result) -> Text:
    counts = Counter(finding.outcome for finding in result.findings)
    return Text("  ").join(
        Text(f"{counts[outcome]} {OUTCOME_WORDS[outcome]}", OUTCOME_STYLES[outcome])
        for outcome in Outcome
        if counts[outcome]
    )


def finding_lines(result: Result) -> Iterator[Text]:
    """What matters most comes first: faults, surprises, then what is being verified."""
    if result.error:
        yield line(outcome_word(Outcome.FAIL), " ", printable(result.error))
    if result.diagnosis and result.diagnosis.cause != "unclear" and not failures(result.findings):
        yield line(("Limit", "bold"), " ", printable(result.diagnosis.message))
    rest = []
    for finding in result.findings:
        text = line(outcome_word(finding.outcome), " ", printable(finding.message))
        if is_expected(finding, result.expected_warnings):
            continue
        if finding.outcome in (Outcome.FAIL, Outcome.WARNING):
            yield text
        else:
            rest.append((finding.rule != "verification", finding.outcome is not Outcome.PASS, text))
    rest.sort(key=lambda entry: entry[:2])
    yield from (text for later, _, text in rest if not later)
    if expected := expected_sentence(result.findings, result.expected_warnings):
        yield line(outcome_word(Outcome.WARNING), " ", printable(expected))
    yield from (text for later, _, text in rest if later)
