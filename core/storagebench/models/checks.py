"""Checks of a model that was read from a `config.json`."""

from storagebench.checks import Check

PARAMETERS_UNCERTAIN = Check(
    "Checkpoints",
    "parameters-uncertain",
    "The model's size",
    "a config.json has a family or keys that may change its count of parameters",
    "Compare the count with the published one. A preset can give the model's shape by hand.",
)
