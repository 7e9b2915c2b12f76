"""The checks of a training run."""

from storagebench.checks import Check

TOPIC = "Training"
AHEAD_SHARE_LIMIT = 0.10
BARRIER_SHARE_LIMIT = 0.02

UTILIZATION = Check(
    TOPIC,
    "accelerator-utilization",
    "Accelerator utilization",
    "the mean accelerator utilization (AU) is under the model's floor",
    "Use fewer accelerators or more --read-threads; --find-max-accelerators finds how many fit.",
    "fails",
)
SHORT_EPOCHS = Check(
    TOPIC,
    "short-epochs",
    "Length of an epoch",
    f"over {AHEAD_SHARE_LIMIT:.0%} of an epoch can load during its first step, which AU leaves out",
    "That flatters the storage; use more files.",
)
SMALL_DATASET = Check(
    TOPIC,
    "small-dataset",
    "Size of the dataset",
    "the dataset is under five times the memory that --client-host-memory-in-gb states",
    "MLPerf would not accept it; training datasize gives the minimum.",
)
OTHER_DATASET = Check(
    TOPIC,
    "other-dataset",
    "The model's dataset",
    "the dataset that was found has another format or sample size than the model's",
    "AU on it says little about that model; give the --model that it was generated for.",
)
STEP_BARRIER = Check(
    TOPIC,
    "step-barrier",
    "Cost of the barrier",
    f"the barrier after each step took over {BARRIER_SHARE_LIMIT:.0%} of the accelerators' time",
    "That lowers AU whatever the storage does; use fewer accelerators a host, or longer steps.",
)
SEARCH_LIMIT = Check(
    TOPIC,
    "search-limit",
    "Limit of the search",
    "the search for the most accelerators ended at a limit other than the storage",
    "The storage may feed more; add hosts or cores, and raise --num-accelerators.",
)
