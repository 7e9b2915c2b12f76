"""What a run's provenance stamp is compared with: MLCommons' editions table of September 2026."""

KNOWN_EDITIONS = ("0.5", "1.0", "2.0", "3.0")
CHECKABLE_EDITIONS = ("2.0", "3.0")

# Hashes of the CLOSED configurations of edition 3.0, by model and accelerator.
CLOSED_CONFIG_HASHES = {
    ("unet3d", "b200"): ("0d3ad0dec188becd", "f636f5a57473fca2"),
    ("retinanet", "b200"): ("20c73f53486caba0",),
    ("retinanet", "mi355"): ("66c43604eb650987",),
    ("llama3-8b", None): ("68df04b7240e3fb0",),
    ("llama3-70b", None): ("3c53fe70d64f91d4",),
    ("llama3-405b", None): ("7adcfa87a5c4c8e6",),
    ("llama3-1t", None): ("45fd627ad9dc5f4c",),
}
# The first twelve digits of each DLIO commit that a published v3.0 CLOSED result ran on.
DLIO_COMMITS = (
    "edaf4bb3d634",
    "24b13d7630a1",
    "a7d56e73ed46",
    "f6796ed281e3",
    "252a54b18d11",
    "86945a7a2039",
    "c338e0741235",
    "95c6a9d46a2a",
    "17d982a3c784",
    "21c0723de897",
)
