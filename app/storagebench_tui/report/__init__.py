"""Reports as view blocks, and their drawing as terminal text and as HTML."""
