"""The format number of a stored JSON document, whatever else a later release changed in it."""

from pydantic import BaseModel, ValidationError


class _Versioned(BaseModel, defer_build=True):
    format: int


def stated_format(document: bytes) -> int:
    """The format version that a document states; 0 if none."""
    try:
        return _Versioned.model_validate_json(document).format
    except ValidationError:
        return 0
