"""Rules CHECK-01 to CHECK-04: v3.0's pool of code images."""

from functools import partial

from storagebench.checks import Outcome
from storagebench.mlperf.editions import Edition
from storagebench.mlperf.rulebook import (
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    check_each,
    each_known,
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
from storagebench.submission.folders import Folder
from storagebench.submission.rules.shared import required_file_errors
from storagebench.submission.runs import Run

RULES = Rulebook()
add = partial(RULES.add, only=Edition.V3)

_POOL = "Upload the pool of code images as mlpstorage left it, with its dot files."


def _image_of(run: Run) -> Folder | None:
    match = POINTER.fullmatch(run.pointer.line)
    name = image_name(match[1]) if match else None
    pools = tree.require_pools(run.workload.pools)
    return next((pool / name for pool in pools if name and name in pool.listing.folders), None)


@add("CHECK-01", "The run points at a code image that is there.", Scope.ANY_RUN, _POOL)
def pointer_resolves(run: Run) -> Rulings:
    """Each run's `.mlps-code-image` holds `md5-tree-v2:` and 32 hex digits. The first eight name an
    image in `code-images`, or in the submitter's own pool, and that pool has its marker file."""
    pointer = run.pointer
    if not pointer.has("line"):
        yield from required_file_errors(pointer)
    elif not (match := POINTER.fullmatch(pointer.line)):
        expected = "md5-tree-v2:<32 hex digits>"
        yield Ruling(
            Outcome.FAIL, "The pointer is malformed.", expected, pointer.line, pointer.path
        )
    elif (image := _image_of(run)) is None or image.parent is None:
        yield Ruling(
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
def image_is_intact(pool: tree.CodePool) -> Rulings:
    """An image's name, and an MD5 over its paths and bytes, must agree with its `.code-hash.json`.
    Review staff removed a file from every published v3.0 image, so those all fail."""
    yield from check_each(_compare_with_hash, images_in(pool.folder))


def _compare_with_hash(image: Folder) -> Rulings:
    recorded = ImageHash.read(image, ImageHash.label)
    if not recorded.has("digest"):
        yield from required_file_errors(recorded)
    elif (name := image_name(recorded.digest)) != image.name:
        problem = "The image is not named for its hash."
        yield Ruling(Outcome.FAIL, problem, name, image.name, image.path)
    else:
        digest = hash_image(image)
        problem = "The image's files do not give its recorded hash."
        yield require(digest == recorded.digest, problem, recorded.digest, digest, path=image.path)


@add(
    "CHECK-03",
    "The code image is used.",
    Scope.ROOT,
    "Remove the image, or restore the runs that used it.",
)
def image_is_used(root: tree.Root) -> Rulings:
    """Some run must point at each image in a pool."""
    lines = each_known(lambda run: run.pointer.line, root.find_all(Run))
    used = {image_name(line.partition(":")[2]) for line in lines if line}
    for pool in root.pools:
        for image in images_in(pool.folder):
            is_used = image.name in used
            yield require(
                is_used, "No run points at this image.", "a run", int(is_used), path=image.path
            )


@add("CHECK-04", "The pool is marked and holds images.", Scope.CODE_POOL, _POOL)
def pool_is_marked(pool: tree.CodePool) -> Rulings:
    """A folder of code images has a `.mlps-image-pool` marker. A pool without images warns."""
    images = len(images_in(pool.folder))
    if images and POOL_MARKER not in pool.folder.files:
        yield Ruling(Outcome.FAIL, "The pool has no marker file.", POOL_MARKER, "nothing")
    else:
        yield require(images, "The pool is empty.", "an image", images, otherwise=Outcome.WARNING)


@add(
    "CHECK-04",
    "There is no v2.0 code folder.",
    Scope.SUBMITTER,
    "Let mlpstorage move it into the pool of code images.",
)
def no_old_code(submitter: tree.Submitter) -> Rulings:
    """A v3.0 submitter has no `code` folder."""
    names = submitter.folder.folder_names
    yield require("code" not in names, "There is a v2.0 code folder.", "no code/", names)
