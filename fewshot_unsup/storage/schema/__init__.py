"""Every stored key and class name of the current file format. An unknown or missing key is an error.

Archives are validated when written and when read, so renaming a Python attribute cannot silently change a file. To
change the format, edit its record here, and make `storage.migration` convert older files to it.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from fewshot_unsup.storage.schema.base import Record
from fewshot_unsup.storage.schema.classifier import ClassifierRecord
from fewshot_unsup.storage.schema.learner import LearnerRecord
from fewshot_unsup.storage.schema.pool import FeatureCacheRecord, PoolRecord

_RECORDS: dict[str, type[Record]] = {
    "Classifier": ClassifierRecord,
    "MetaLearner": LearnerRecord,
    "Pool": PoolRecord,
    "feature cache": FeatureCacheRecord,
}


def validate_contents(kind: str, contents: Mapping[str, Any]) -> None:
    """Raise `ValueError`, naming the key, unless `contents` matches the schema of this `kind` of file."""
    msgspec.convert(contents, _RECORDS[kind])
