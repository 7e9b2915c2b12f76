"""A rank at work: the queue, the request loop, and what is counted of it."""
