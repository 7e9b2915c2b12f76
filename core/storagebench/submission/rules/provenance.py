"""v3.0's code images, and the provenance stamps and manifests that came after the round."""

from functools import partial

from storagebench.findings import Outcome
from storagebench.mlperf import stamps
from storagebench.mlperf.editions import Division, Edition
from storagebench.mlperf.rulebook import (
    Lacking,
    Rulebook,
    Scope,
    Verdict,
    Verdicts,
    each_known,
    known,
    or_pass,
    require,
)
from storagebench.submission import tree
from storagebench.submission.code_images import (
    POINTER,
    POOL_MARKER,
    ImageHash,
    hash_image,
    image_name,
    images_in,
)
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.submission.fields import State
from storagebench.submission.folders import Folder
from storagebench.submission.records import Manifest, ResultTable
from storagebench.submission.rules.shared import RESTORE, absence_or_damage, damage
from storagebench.submission.runs import METADATA_SUFFIX, KvRun, Run, VectorLoad, VectorRun

RULES = Rulebook()
add = partial(RULES.add, only=Edition.V3)

_POOL = "Upload the pool of code images as mlpstorage left it, with its dot files."
_REPORT = "Refresh it with mlpstorage reports reportgen."
_ASK_THE_TOOL = "Check it with mlpstorage validate."


def _image_of(run: Run) -> Folder | None:
    match = POINTER.fullmatch(run.pointer.line)
    name = image_name(match[1]) if match else None
    pools = tree.reachable(run.place.pools)
    return next((pool / name for pool in pools if name and name in pool.listing.folders), None)


@add("CHECK-01", "The run points at a code image that is there.", Scope.ANY_RUN, _POOL)
def pointer_resolves(run: Run) -> Verdicts:
    """Each run's `.mlps-code-image` holds `md5-tree-v2:` and 32 hex digits. The first eight name an
    image in `code-images`, or in the submitter's own pool, and that pool has its marker file."""
    pointer = run.pointer
    if not pointer.has("line"):
        yield from absence_or_damage(pointer)
    elif not (match := POINTER.fullmatch(pointer.line)):
        expected = "md5-tree-v2:<32 hex digits>"
        yield Verdict(
            Outcome.FAIL, "The pointer is malformed.", expected, pointer.line, pointer.path
        )
    elif (image := _image_of(run)) is None or image.parent is None:
        yield Verdict(
            Outcome.FAIL, "The run's code image is missing.", image_name(match[1]), "nothing"
        )
    else:
        is_marked = POOL_MARKER in image.parent.files
        found = image.path if is_marked else "nothing"
        yield require(is_marked, "The pool has no marker file.", POOL_MARKER, found)


@add(
    "CHECK-02",
    "The code image matches its hash.",
    Scope.CODE_POOL,
    "Restore the image: no file in it may be added, changed or removed.",
)
def image_is_intact(pool: tree.Pool) -> Verdicts:
    """An image's name, and an MD5 over its paths and bytes, must agree with its `.code-hash.json`.
    Review staff removed a file from every published v3.0 image, so those all fail."""
    for image in images_in(pool.folder):
        recorded = ImageHash.read(image, ImageHash.label)
        if not recorded.has("digest"):
            yield from absence_or_damage(recorded)
        elif (name := image_name(recorded.digest)) != image.name:
            yield Verdict(
                Outcome.FAIL, "The image is not named for its hash.", name, image.name, image.path
            )
        else:
            try:
                digest = hash_image(image)
            except Lacking as gap:
                yield gap.verdict()
                continue
            problem = "The image's files do not give its recorded hash."
            yield require(
                digest == recorded.digest, problem, recorded.digest, digest, path=image.path
            )


@add(
    "CHECK-03",
    "The code image is used.",
    Scope.ROOT,
    "Remove the image, or restore the runs that used it.",
)
def image_is_used(root: tree.Root) -> Verdicts:
    """Some run must point at each image in a pool."""
    lines = each_known(lambda run: run.pointer.line, root.all_runs)
    used = {image_name(line.partition(":")[2]) for line in lines if line}
    for pool in root.pools:
        for image in images_in(pool.folder):
            is_used = image.name in used
            yield require(
                is_used, "No run points at this image.", "a run", int(is_used), path=image.path
            )


@add("CHECK-04", "The pool is marked and holds images.", Scope.CODE_POOL, _POOL)
def pool_is_marked(pool: tree.Pool) -> Verdicts:
    """A folder of code images has a `.mlps-image-pool` marker. A pool without images warns."""
    images = len(images_in(pool.folder))
    if images and POOL_MARKER not in pool.folder.files:
        yield Verdict(Outcome.FAIL, "The pool has no marker file.", POOL_MARKER, "nothing")
    else:
        yield require(images, "The pool is empty.", "an image", images, otherwise=Outcome.WARNING)


@add(
    "CHECK-04",
    "There is no v2.0 code folder.",
    Scope.SUBMITTER,
    "Let mlpstorage move it into the pool of code images.",
)
def no_old_code(submitter: tree.Submitter) -> Verdicts:
    """A v3.0 submitter has no `code` folder."""
    names = submitter.folder.folder_names
    yield require("code" not in names, "There is a v2.0 code folder.", "no code/", names)


def _beyond_us(reason: str, run: Run) -> Lacking:
    return Lacking(reason, run.provenance.path, _ASK_THE_TOOL)


@add("PROV-01", "The provenance stamp names the run's code image.", Scope.ANY_RUN, RESTORE)
def stamp_is_sound(run: Run) -> Verdicts:
    """Later tools write `provenance.json`. It must be there if the metadata says so, be readable,
    and name the code image that the run points at. Earlier runs are exempt."""
    if run.is_stamped or run.metadata.has("provenance_file"):
        yield from absence_or_damage(run.provenance)
    if run.provenance.state is State.READ:
        expected, found = run.pointer.line, run.provenance.code_image
        if not POINTER.fullmatch(found):
            raise _beyond_us("The stamp names no code image in a form that we know.", run)
        yield require(found == expected, "The stamp names another code image.", expected, found)


def _below_results(path: str) -> str:
    return f"/{path}".rpartition("/results/")[2].strip("/")


@add("PROV-02", "The manifest lists exactly the runs.", Scope.SUBMITTER, _REPORT)
def manifest_is_current(submitter: tree.Submitter) -> Verdicts:
    """If there is a `submission.yaml`, it lists every run folder and no other, and its edition is
    that of every stamped run."""
    manifest = Manifest.read(submitter.folder, Manifest.label)
    if manifest.state is State.MISSING:
        return

    def problems() -> Verdicts:
        yield from damage(manifest)
        runs = submitter.all_runs
        held = {_below_results(run.path) for run in runs}
        if differing := sorted(held.symmetric_difference(map(_below_results, manifest.leaves))):
            problem = "The manifest and the tree list different runs."
            yield Verdict(Outcome.FAIL, problem, "no difference", differing, manifest.path)
        for run in runs:
            if run.provenance.has("edition") and run.provenance.edition != manifest.edition:
                problem = "The run is stamped with another edition than the manifest's."
                yield Verdict(
                    Outcome.FAIL, problem, manifest.edition, run.provenance.edition, run.path
                )

    yield from or_pass(problems())


@add("LEAF-01", "The run has exactly one metadata file.", Scope.ANY_RUN, RESTORE)
def one_metadata_file(run: Run) -> Verdicts:
    """Only its metadata identifies a KV-cache or vector database run. With none, or with two, the
    run is left out of the published table."""
    if isinstance(run, KvRun | VectorLoad):
        yield from damage(run.metadata)
    if isinstance(run, KvRun | VectorRun):
        count = len(run.folder.files_ending(METADATA_SUFFIX))
        yield require(count == 1, "The run has no metadata file, or several.", 1, count)


@add(
    "RPT-01",
    "The submitter's table and the workloads' tables have the same rows.",
    Scope.SUBMITTER,
    _REPORT,
)
def tables_agree(submitter: tree.Submitter) -> Verdicts:
    """If `results/results.json` is there, its Public IDs are exactly those of the `results.json`
    files below it."""
    results = submitter.folder / "results"
    rollup = ResultTable.read(results, ResultTable.label)
    if rollup.state is State.MISSING:
        return
    yield from damage(rollup)
    below: set[str] = set()
    for folder in list(results.listed_folders())[1:]:
        if ResultTable.label in folder.files:
            below |= ResultTable.read(folder, ResultTable.label).public_ids
    if not below and not rollup.public_ids:
        raise Lacking("The tables hold no Public IDs to compare.", rollup.path, _ASK_THE_TOOL)
    differing = sorted(below ^ rollup.public_ids)
    problem = "A Public ID is in only one of the tables."
    yield require(not differing, problem, "no difference", differing, path=rollup.path)


@add("EDN-01", "The stamp's edition exists.", Scope.ANY_RUN, _ASK_THE_TOOL, worst=Outcome.WARNING)
def edition_is_known(run: Run) -> Verdicts:
    """A stamped run names an edition of the rules that MLCommons has published. Our list is that
    of September 2026, so another edition only warns; MLCommons' tool rejects one it lacks."""
    if run.is_stamped:
        found = run.provenance.edition
        holds = found in stamps.KNOWN_EDITIONS
        problem = "The stamp names an edition that we do not know."
        yield require(holds, problem, stamps.KNOWN_EDITIONS, found, otherwise=Outcome.WARNING)


def _stamped_value(run: Run, value: str) -> str:
    if value == "unknown" or run.provenance.edition != "3.0":
        raise _beyond_us("The stamp gives nothing to compare with edition 3.0.", run)
    return value


@add(
    "EDN-02",
    "The CLOSED configuration is a declared one.",
    Scope.ANY_RUN,
    _ASK_THE_TOOL,
    division=Division.CLOSED,
    worst=Outcome.WARNING,
)
def declared_configuration(run: Run) -> Verdicts:
    """A stamped CLOSED training or checkpoint run has the configuration hash that MLCommons
    declares for its model and accelerator. Our list is that of September 2026, so another hash
    only warns; rules 3.6.2 and 4.6.3 judge the settings themselves."""
    if run.is_stamped and isinstance(run, TrainingRun | CheckpointRun):
        accelerator = run.accelerator if isinstance(run, TrainingRun) else None
        declared = stamps.CLOSED_CONFIG_HASHES.get((run.place.model, accelerator))
        found = _stamped_value(run, run.provenance.config_hash)
        if declared is None:
            raise _beyond_us("We know no declared configuration for this workload.", run)
        problem = "The configuration is not one that we know to be declared."
        yield require(found in declared, problem, declared, found, otherwise=Outcome.WARNING)


@add(
    "EDN-03",
    "The DLIO commit is a listed one.",
    Scope.ANY_RUN,
    "Install the DLIO version that mlpstorage pins.",
    worst=Outcome.WARNING,
)
def listed_dlio(run: Run) -> Verdicts:
    """A stamped run on a DLIO commit that the edition does not list is flagged. The list is that
    of September 2026."""
    if run.is_stamped and isinstance(run, TrainingRun | CheckpointRun):
        found = _stamped_value(run, run.provenance.dlio_commit)
        holds = found.startswith(stamps.DLIO_COMMITS)
        problem = "The DLIO commit is not on the edition's list."
        yield require(holds, problem, "a listed commit", found, otherwise=Outcome.WARNING)


@add(
    "EDN-04",
    "The stamp's edition can be checked.",
    Scope.ANY_RUN,
    "Check it with the tools of its own round.",
)
def edition_is_checkable(run: Run) -> Verdicts:
    """A run stamped with an edition from before v2.0 cannot be judged by these rules."""
    if (found := known(lambda: run.provenance.edition)) in stamps.KNOWN_EDITIONS:
        problem = "The stamp names an edition that cannot be checked."
        yield require(found in stamps.CHECKABLE_EDITIONS, problem, stamps.CHECKABLE_EDITIONS, found)
