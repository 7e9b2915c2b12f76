"""The Store seam, its back ends, and the one loop that streams data through them."""
