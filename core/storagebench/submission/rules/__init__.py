"""The checks, a module for each part of the rules. `registry` puts them together."""
