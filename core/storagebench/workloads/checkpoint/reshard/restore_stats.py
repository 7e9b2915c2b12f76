"""The figures of a whole restore, from its plan alone."""

from collections import Counter

from storagebench.workloads.checkpoint.reshard.figures import RequestSizes, RestoreFigures
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.pieces import held_bytes, wanted_pieces
from storagebench.workloads.checkpoint.reshard.requests import Requests

_RANKS_AT_A_TIME = 64


def restore_stats(
    index: ShardIndex, layout: Layout, merge_gap_bytes: int, largest_bytes: int
) -> RestoreFigures:
    sizes: Counter[int] = Counter()
    piece_count = range_count = 0
    for first in range(0, layout.ranks, _RANKS_AT_A_TIME):
        pieces = wanted_pieces(index, layout, range(first, first + _RANKS_AT_A_TIME))
        sizes += Requests(pieces, merge_gap_bytes, largest_bytes).sizes()
        piece_count += len(pieces.rank)
        range_count += pieces.range_count
    return RestoreFigures(
        layout=str(layout),
        ranks=layout.ranks,
        needed_bytes=sum(held_bytes(index, layout)),
        fetched_bytes=sum(size * count for size, count in sizes.items()),
        pieces=piece_count,
        ranges=range_count,
        requests=sizes.total(),
        request_bytes=RequestSizes.of(sizes),
    )
