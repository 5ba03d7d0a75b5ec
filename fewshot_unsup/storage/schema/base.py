"""The two kinds of check: records for fixed keys, and `check_keys` for keys that depend on a stored class name."""

from collections.abc import Collection

import msgspec

_MAX_LISTED_KEYS = 5


class Record(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A stored dict. Each field is a key, spelled as it is in the file."""


def check_keys(location: str, keys: Collection[str], required: Collection[str], optional: Collection[str] = ()) -> None:
    """Raise `ValueError` if `keys` lacks a `required` key, or has one that is neither `required` nor `optional`."""
    invalid_keys = {"missing": set(required).difference(keys), "unknown": set(keys).difference(required, optional)}
    errors = [f"{reason} keys {sorted(names)[:_MAX_LISTED_KEYS]}" for reason, names in invalid_keys.items() if names]
    if errors:
        raise ValueError(f"{location} has {' and '.join(errors)}")
