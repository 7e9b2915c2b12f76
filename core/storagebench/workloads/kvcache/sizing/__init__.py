"""How much cache, and how much storage bandwidth, a stream of requests needs."""
