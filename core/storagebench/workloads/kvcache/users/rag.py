"""The documents of retrieval-augmented generation, and which of their chunks a request reads."""

import heapq
from typing import NamedTuple

from storagebench.mlperf.kv_models import KvModel
from storagebench.workloads.kvcache.mlperf_tool.config import Rag
from storagebench.workloads.kvcache.policy import Segment
from storagebench.workloads.kvcache.users.rng import Rng


class Document(NamedTuple):
    key: str
    tokens: int
    chunks: tuple[Segment, ...]


def document_lengths(rag: Rag, model: KvModel) -> tuple[int, int]:
    """The least and the most tokens in a document."""
    if model.hidden_dim >= 8192 or model.num_layers >= 64:
        return rag.large_model_doc_tokens_min, rag.large_model_doc_tokens_max
    return rag.small_model_doc_tokens_min, rag.small_model_doc_tokens_max


class Corpus:
    def __init__(
        self, rag: Rag, count: int, model: KvModel, context_scale: float, seed: int
    ) -> None:
        self._rag = rag
        lengths = document_lengths(rag, model)
        chunk_tokens = min(rag.chunk_size_tokens, rag.max_chunk_bytes // model.bytes_per_token)
        chunk_tokens = max(1, round(chunk_tokens * context_scale))
        rng = Rng(seed, "documents")
        self.ingested = [
            _document(index, max(1, round(rng.randint(*lengths) * context_scale)), chunk_tokens)
            for index in range(count)
        ]
        # Past the limit, each new document evicts the oldest.
        self.kept = self.ingested[-rag.max_documents :] if rag.max_documents else self.ingested

    def evicted_by_first_chunk(self) -> dict[str, tuple[Segment, ...]]:
        """The chunks that have to go when a document's ingestion starts."""
        later = self.ingested[len(self.kept) :]
        return {
            new.chunks[0].key: old.chunks for old, new in zip(self.ingested, later, strict=False)
        }

    def pick(self, rng: Rng) -> Document:
        return self.kept[rng.randint(0, len(self.kept) - 1)]

    def retrieve(self, rng: Rng) -> tuple[Segment, ...]:
        """Distinct chunks of one document; chunk i weighs 1 / (i + 1) if zipfian."""
        chunks = self.pick(rng).chunks
        is_zipfian = self._rag.retrieval_distribution == "zipfian"
        # The largest of u ** (1 / weight) are a weighted sample without replacement.
        scores = [rng.random() ** (i + 1 if is_zipfian else 1) for i in range(len(chunks))]
        best = heapq.nlargest(self._rag.top_k_chunks, range(len(chunks)), scores.__getitem__)
        return tuple(chunks[index] for index in best)


def _document(index: int, tokens: int, chunk_tokens: int) -> Document:
    key = f"rag_doc_{index:04}"
    chunks = tuple(
        Segment(f"{key}_chunk_{number}", min(chunk_tokens, tokens - start))
        for number, start in enumerate(range(0, tokens, chunk_tokens))
    )
    return Document(key, tokens, chunks)
