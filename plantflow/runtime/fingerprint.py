"""Short hashes of settings."""

import hashlib

from pydantic_core import to_json


def compute_fingerprint(*parts: object) -> str:
    """Hash anything that pydantic can serialize as JSON.

    Groups are assigned to folds by this hash, so its values must never change.
    """
    return hashlib.sha256(to_json(parts)).hexdigest()[:32]
