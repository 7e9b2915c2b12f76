"""A prompt as the token blocks that engines cache, each named for its whole prefix."""

from collections.abc import Sequence
from dataclasses import dataclass

from storagebench.workloads.kvcache.policy import Request
from storagebench.workloads.kvcache.traffic.records import stable_id

DEFAULT_BLOCK_TOKENS = 256


@dataclass(frozen=True)
class BlockSplitter:
    block_tokens: int = DEFAULT_BLOCK_TOKENS
    trace_block_tokens: int | None = None
    """What the ids on requests stand for, if that is not `block_tokens`."""

    def split(self, request: Request) -> tuple[Sequence[int], int]:
        """The prompt's block ids, and its tokens.

        A trace's own blocks are all kept, and the last takes a whole page even if it is partial.
        Blocks that are cut here are whole ones only, as in LMCache.
        """
        if not request.block_ids:
            return self._from_segments(request)
        ids, tokens = request.block_ids, request.context_tokens
        recorded = self.trace_block_tokens or self.block_tokens
        if recorded == self.block_tokens:
            return ids, tokens
        ends = range(self.block_tokens - 1, min(tokens, len(ids) * recorded), self.block_tokens)
        return [ids[end // recorded] * recorded + end % recorded for end in ends], tokens

    def _from_segments(self, request: Request) -> tuple[Sequence[int], int]:
        opening = (request.system_prompt,) if request.system_prompt else ()
        own = (request.key, request.context_tokens)
        ids: list[int] = []
        prefix = tokens = 0
        for key, length in (*opening, *request.earlier_turns, *request.rag_chunks, own):
            prefix = stable_id(f"{prefix}/{key}/{length}")
            tokens += length
            ids += range(prefix + len(ids), prefix + tokens // self.block_tokens)
        return ids, tokens
