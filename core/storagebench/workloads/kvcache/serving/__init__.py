"""What a rank runs: the request queue, the serving loop and its counters."""
