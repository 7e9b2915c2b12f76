"""A small submission in the shape of the published ones. Every figure in it is invented."""
