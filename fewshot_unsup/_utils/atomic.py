"""Atomic file writes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` unless the block raises. Symlinks and permissions are kept."""
    resolved_target = target.resolve()
    resolved_target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=resolved_target.parent, prefix=".partial-") as directory:
        temporary_path = Path(directory, target.name)
        yield temporary_path
        if resolved_target.exists():
            shutil.copymode(resolved_target, temporary_path)
        temporary_path.replace(resolved_target)
