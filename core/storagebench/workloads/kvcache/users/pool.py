"""MLPerf's synthetic users. They submit at their own pace and never wait for an answer."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from storagebench.workloads.kvcache.mlperf_tool.config import WorkloadConfig
from storagebench.workloads.kvcache.policy import Qos, Request, Segment
from storagebench.workloads.kvcache.users.rag import Corpus
from storagebench.workloads.kvcache.users.rng import Rng

SYSTEM_PROMPTS = tuple(Segment(f"system_prompt_{n}", tokens) for n, tokens in enumerate((5, 6, 9)))
RAG_ANSWER_TOKENS = (50, 200)
# Steps of this size cover [0, 1) evenly, at a fraction of the cost of a draw. That matters, as an
# overloaded run counts dozens of arrivals for each request that it serves.
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Behaviour:
    """What all users have in common."""

    config: WorkloadConfig
    seed: int
    context_scale: float = 1
    multi_turn: bool = True
    system_prompts: bool = True
    corpus: Corpus | None = None
    prefilled: tuple[Segment, ...] = ()  # if given, every request decodes one of these
    # As on a real engine: a conversation keeps its system prompt and ends at the context limit.
    whole_prompts: bool = False
    max_context_tokens: int | None = None

    @property
    def rag_probability(self) -> float:
        return self.config.rag.request_probability if self.corpus else 0


class _Schedule:
    """When one user submits. Two schedules of the same user give the same times."""

    __slots__ = ("_jitter", "_rag_probability", "_rng", "_think_seconds", "at", "is_rag_question")

    def __init__(self, user: "_User", start: float, think_seconds: float) -> None:
        self._rng = Rng(user.behaviour.seed, "schedule", user.number)
        self._think_seconds = think_seconds
        self._rag_probability = user.behaviour.rag_probability
        self.at = start + self._rng.random() * think_seconds
        self._jitter = self._rng.random()
        self.is_rag_question = False

    def advance(self, past: float = -math.inf) -> int:
        """Go on to the next request, and further until after `past`; gives the steps taken."""
        random, rag_probability, at = self._rng.random, self._rag_probability, self.at
        shortest, spread = 0.8 * self._think_seconds, 0.4 * self._think_seconds
        is_question, jitter, steps = self.is_rag_question, self._jitter, 0
        while not steps or at <= past:
            steps += 1
            is_question = rag_probability > 0 and not is_question and random() < rag_probability
            if not is_question:
                jitter = (jitter + _GOLDEN_STEP) % 1.0
                at += shortest + spread * jitter
        self.at, self.is_rag_question, self._jitter = at, is_question, jitter
        return steps


class _User:
    __slots__ = (
        "_conversations",
        "_name",
        "_rng",
        "_submitted",
        "_system_prompt",
        "_turns",
        "behaviour",
        "context_tokens",
        "leaves_at",
        "number",
        "output_tokens",
        "qos",
        "think_seconds",
    )

    def __init__(self, number: int, behaviour: Behaviour) -> None:
        self.number = number
        self.behaviour = behaviour
        self.leaves_at = math.inf
        self._name = f"user_{number:04}"
        self._rng = rng = Rng(behaviour.seed, "user", number)
        templates = behaviour.config.user_templates.all
        template = templates[rng.randint(0, len(templates) - 1)]
        context_tokens = rng.randint(*template.context_range) * behaviour.context_scale
        self.context_tokens = max(1, round(context_tokens))
        self.output_tokens = rng.randint(*template.generation_range)
        shortest, longest = template.think_time_range
        self.think_seconds = shortest + (longest - shortest) * rng.random()
        classes, share = behaviour.config.qos_distribution, rng.random()
        self.qos = Qos(
            (share >= classes.interactive_probability) + (share >= classes.responsive_threshold)
        )
        self._turns: tuple[Segment, ...] = ()
        self._system_prompt: Segment | None = None
        self._conversations = 0
        self._submitted = 0

    def ask_about_a_document(self, at: float, corpus: Corpus) -> Request:
        document = corpus.pick(self._rng)
        output_tokens = self._rng.randint(*RAG_ANSWER_TOKENS)
        return Request(at, document.key, document.tokens, output_tokens, self.qos)

    def submit(self, at: float) -> Request:
        behaviour, rng = self.behaviour, self._rng
        output = rng.randint(self.output_tokens // 4 or 1, self.output_tokens)
        chunks: tuple[Segment, ...] = ()
        if behaviour.corpus and rng.random() < behaviour.rag_probability:
            chunks = behaviour.corpus.retrieve(rng)
        if behaviour.prefilled:
            key, context = behaviour.prefilled[rng.randint(0, len(behaviour.prefilled) - 1)]
            return Request(at, key, context, output, self.qos, None, (), chunks)
        context = rng.randint(self.context_tokens // 4 or 1, self.context_tokens)
        earlier = self._earlier_turns(context) if behaviour.multi_turn else ()
        if not (earlier and behaviour.whole_prompts):
            self._system_prompt = self._pick_system_prompt()
        if prompt := self._system_prompt:
            context = max(1, context - prompt.tokens)
        self._submitted += 1
        if not behaviour.multi_turn:
            key = f"{self._name}_req_{self._submitted:06}"
            return Request(at, key, context, output, self.qos, prompt, (), chunks)
        key = f"conv_{self._name}_{self._conversations}_turn_{len(earlier) + 1}"
        self._turns = (*earlier, Segment(key, context))
        return Request(at, key, context, output, self.qos, prompt, earlier, chunks)

    def _pick_system_prompt(self) -> Segment | None:
        probability = self.behaviour.config.prefix_cache.system_prompt_hit_probability
        if self.behaviour.system_prompts and self._rng.random() < probability:
            return SYSTEM_PROMPTS[self._rng.randint(0, len(SYSTEM_PROMPTS) - 1)]
        return None

    def _earlier_turns(self, new_tokens: int) -> tuple[Segment, ...]:
        limits, room = self.behaviour.config.conversation, self.behaviour.max_context_tokens
        if (
            0 < len(self._turns) < limits.max_turns_per_conv
            and self._rng.random() >= limits.end_conversation_probability
            and (room is None or sum(turn.tokens for turn in self._turns) + new_tokens <= room)
        ):
            return self._turns
        self._conversations += 1
        return ()


_Upcoming = list[tuple[float, int, _Schedule, _User]]


class Users:
    """The users' strict-priority queue. Its memory follows the users, not the backlog."""

    def __init__(self, behaviour: Behaviour, count: int, max_rate: float = 0) -> None:
        self._behaviour = behaviour
        self._active = [_User(number, behaviour) for number in range(1, count + 1)]
        self._created = count
        # A rate limit lengthens everybody's think time alike, so that it adds no backlog.
        self._stretch = 1.0
        if max_rate:
            self._stretch = max(1.0, self.requests_per_second / max_rate)
        priorities = [behaviour.config.qos_profiles.of(qos).priority for qos in Qos]
        ranked = sorted(set(priorities), reverse=True)
        self._queues: list[_Upcoming] = [[] for _ in ranked]
        self._queue_of = [self._queues[ranked.index(priority)] for priority in priorities]
        self._uncounted: _Upcoming = []
        self._offered = [0] * len(Qos)
        for user in self._active:
            self._enter(user, 0.0)

    @property
    def count(self) -> int:
        return len(self._active)

    @property
    def requests_per_second(self) -> float:
        turns = sum(1 / user.think_seconds for user in self._active)
        return turns * (1 + self._behaviour.rag_probability) / self._stretch

    @property
    def mean_tokens(self) -> tuple[float, float]:
        """New context and output tokens of the average request."""
        rates = [1 / user.think_seconds for user in self._active]
        context = sum(u.context_tokens * rate for u, rate in zip(self._active, rates, strict=True))
        output = sum(u.output_tokens * rate for u, rate in zip(self._active, rates, strict=True))
        # A request draws evenly from a quarter of its user's figure to all of it.
        return 5 / 8 * context / sum(rates), 5 / 8 * output / sum(rates)

    def resize(self, count: int, now: float) -> None:
        """Change the number of users. Requests of those who leave are still served."""
        while len(self._active) > count:
            self._active.pop().leaves_at = now
        while len(self._active) < count:
            self._created += 1
            self._active.append(_User(self._created, self._behaviour))
            self._enter(self._active[-1], now)
        for upcoming in (*self._queues, self._uncounted):
            upcoming[:] = [entry for entry in upcoming if entry[0] <= entry[3].leaves_at]
            heapq.heapify(upcoming)

    def take(self, now: float) -> Request | None:
        for queue in self._queues:
            if queue and queue[0][0] <= now:
                return self._take_from(queue)
        return None

    def first_waiting(self) -> float:
        return min([queue[0][0] for queue in self._queues if queue], default=math.inf)

    def offered(self, now: float) -> Sequence[int]:
        while self._uncounted and self._uncounted[0][0] <= now:
            user = self._uncounted[0][3]
            self._offered[user.qos] += _advance(self._uncounted, min(now, user.leaves_at))
        return tuple(self._offered)

    def in_arrival_order(self) -> Iterator[Request]:
        """Every request, without end, as a server that is never behind would take them."""
        while True:
            yield self._take_from(min(filter(None, self._queues), key=lambda queue: queue[0][:2]))

    def _enter(self, user: _User, now: float) -> None:
        for upcoming in (self._queue_of[user.qos], self._uncounted):
            schedule = _Schedule(user, now, user.think_seconds * self._stretch)
            heapq.heappush(upcoming, (schedule.at, user.number, schedule, user))

    def _take_from(self, queue: _Upcoming) -> Request:
        at, _, schedule, user = queue[0]
        if schedule.is_rag_question and self._behaviour.corpus:
            request = user.ask_about_a_document(at, self._behaviour.corpus)
        else:
            request = user.submit(at)
        _advance(queue)
        return request


def _advance(upcoming: _Upcoming, past: float = -math.inf) -> int:
    _, number, schedule, user = upcoming[0]
    steps = schedule.advance(past)
    if schedule.at <= user.leaves_at:
        heapq.heapreplace(upcoming, (schedule.at, number, schedule, user))
    else:
        heapq.heappop(upcoming)
    return steps
