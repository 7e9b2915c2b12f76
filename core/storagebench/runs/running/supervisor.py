"""Watching a job's ranks until they have ended, and turning what they send into events."""

import time
from contextlib import suppress

import psutil

from storagebench.checks import Finding
from storagebench.cluster.group import RankJob
from storagebench.cluster.inventory import compare_hosts
from storagebench.cluster.membership import RankInfo, check_pinning, check_placement, hosts_of
from storagebench.cluster.placement import SCHEDULERS_CHOICE
from storagebench.errors import RunFailed, Stopped, StorageBenchError
from storagebench.harness.heartbeat import HEARTBEAT_SECONDS, Annotation, seconds_to_next_heartbeat
from storagebench.runs.record import events
from storagebench.runs.record.event_log import EventWriter
from storagebench.runs.running.merger import Merger
from storagebench.runs.running.packing import PackedReport
from storagebench.runs.running.rank import Finished
from storagebench.runs.running.stopping import CancelToken
from storagebench.runs.running.watchdog import Watchdog

_STOP_POLL_SECONDS = 0.1


class Supervisor:
    """Logs what the ranks send, and stops the job on an error, a stall or a request."""

    def __init__(
        self, log: EventWriter, stall_seconds: float, stop: CancelToken, dashboard_pid: int | None
    ) -> None:
        # The first thing that went wrong; what follows from it is not worth telling.
        self.error: StorageBenchError | None = None
        self.dashboard = _DashboardCpu(dashboard_pid)
        self._log = log
        self._stop = stop
        self._size = log.state.started.plan.ranks
        self._merger = Merger(self._size)
        self._watchdog = Watchdog(self._size, stall_seconds, self._merger.host_of)
        self._joined: dict[int, RankInfo] = {}
        self._completed_ranks: set[int] = set()
        self._started_at = time.monotonic()

    @property
    def t(self) -> float:
        return round(time.monotonic() - self._started_at, 6)

    @property
    def lost_ranks(self) -> bool:
        """Whether ranks began their work, and some ended without cleaning up."""
        return bool(self._merger.host_of) and not self._watchdog.all_finished

    def watch(self, job: RankJob) -> None:
        tick_at = self._next_tick()
        while job.running and self._stop.count < 2:
            for message in job.receive(min(max(tick_at - self.t, 0), _STOP_POLL_SECONDS)):
                self._handle(message, job)
            if self._stop.count:
                self._fail(Stopped(), job)
            if self.t >= tick_at:
                tick_at = self._next_tick()
                self._tick(job)
                if self._watchdog.gave_up():
                    break
        self._log.append(self._merger.sample(self.t))
        for step in self._merger.end_open_steps(self.t):
            self._log.append(step)
        if len(self._completed_ranks) < self._size:
            self._fail(Stopped() if self._stop.count else self._missing_ranks(), job)

    def _next_tick(self) -> float:
        return self.t + seconds_to_next_heartbeat(HEARTBEAT_SECONDS / 2)

    def _tick(self, job: RankJob) -> None:
        self._log.append(self._merger.sample(self.t))
        self.dashboard.sample()
        self._watchdog.tick()
        if self.error is None and (stall := self._watchdog.stalled()):
            self._fail(stall, job)

    def _handle(self, message: object, job: RankJob) -> None:
        match message:
            case PackedReport():
                heartbeat = self._merger.unpack(message)
                self._watchdog.heard(heartbeat)
                if step := self._merger.add(heartbeat, self.t):
                    self._log.append(self._merger.sample(self.t))
                    self._log.append(step)
            case RankInfo():
                self._join(message)
            case Finished():
                self._finish(message)
            case Annotation(rank, name, value):
                self._log.append(events.FactEvent(t=self.t, rank=rank, name=name, value=value))
            case Finding() if message not in self._log.state.findings:
                self._log.append(events.FindingEvent(t=self.t, finding=message))
            case StorageBenchError():
                self._fail(message, job)

    def _join(self, joined: RankInfo) -> None:
        self._merger.host_of[joined.rank] = joined.host_name
        self._joined[joined.rank] = joined
        if len(self._joined) < self._size:
            return
        ranks = [self._joined[rank] for rank in range(self._size)]
        hosts = hosts_of(ranks)
        self._log.append(events.HostsJoined(t=self.t, hosts=hosts))
        plan = self._log.state.started.plan
        findings = [*compare_hosts(hosts), *check_pinning(ranks, hosts, plan.io.threads)]
        if plan.launch_command and SCHEDULERS_CHOICE not in plan.ranks_by_host:
            findings.append(check_placement(plan.ranks_by_host, [r.host_name for r in ranks]))
        for finding in findings:
            self._log.append(events.FindingEvent(t=self.t, finding=finding))

    def _finish(self, finished: Finished) -> None:
        self._watchdog.finished(finished.rank)
        if finished.completed:
            self._completed_ranks.add(finished.rank)
        if self._watchdog.all_finished:
            # Only the processes' exit is left, and that too gets a bound.
            self._watchdog.stopping()

    def _fail(self, error: StorageBenchError, job: RankJob) -> None:
        if self.error is None:
            self.error = error
            job.stop()
            self._watchdog.stopping()

    def _missing_ranks(self) -> RunFailed:
        missing = sorted(set(range(self._size)) - self._completed_ranks)
        return RunFailed(
            f"Only {len(self._completed_ranks)} of {self._size} ranks reported a finished run; "
            f"rank {missing[0]} did not.",
            "Look in run.log.",
        )


class _DashboardCpu:
    """Samples the dashboard's CPU time during the run, as it may close before the end."""

    def __init__(self, pid: int | None) -> None:
        self.seconds: float | None = None
        self._pid = pid
        self._first_seconds: float | None = None
        self.sample()

    def sample(self) -> None:
        if self._pid is not None:
            with suppress(psutil.Error):
                used_seconds = sum(psutil.Process(self._pid).cpu_times()[:2])
                if self._first_seconds is None:
                    self._first_seconds = used_seconds
                self.seconds = used_seconds - self._first_seconds
