"""Downloads dataset files, with a timeout, a checksum and retries."""

import hashlib
import io
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt
from tqdm import tqdm

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup._utils.console import is_interactive

TIMEOUT_SECONDS = 5.0
MAX_ATTEMPTS = 4
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 60.0
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


def download_missing(url: str, directory: Path, checksums: dict[str, str]) -> list[Path]:
    """Return the path of each archive in `directory`, or of its extracted copy. Download it if neither exists."""
    retrying = Retrying(
        retry=retry_if_exception(_is_transient), stop=stop_after_attempt(MAX_ATTEMPTS), wait=_get_backoff, reraise=True
    )
    paths = []
    for name, md5 in checksums.items():
        archive = directory / name
        extracted = directory / archive.stem
        if not archive.exists() and not extracted.exists():
            try:
                retrying(_download_file, f"{url}/{name}", archive, md5)
            except (OSError, HTTPException) as error:
                url_list = "".join(f"\n  {url}/{file}" for file in checksums)
                raise FileNotFoundError(
                    f"{name} is not in {directory}, and downloading it failed ({error}). Point root= or "
                    f"FEWSHOT_UNSUP_DATA at your copy of the data, or put these files in that directory:{url_list}"
                ) from None
        paths.append(archive if archive.exists() else extracted)
    return paths


def _download_file(url: str, target: Path, md5: str) -> None:
    buffer = io.BytesIO()
    with (
        urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        tqdm.wrapattr(response, "read", response.length, desc=target.name, disable=not is_interactive()) as stream,
    ):
        shutil.copyfileobj(stream, buffer)
    actual_md5 = hashlib.md5(buffer.getvalue(), usedforsecurity=False).hexdigest()
    if actual_md5 != md5:  # Also detects a truncated response.
        raise HTTPException(f"expected the MD5 checksum {md5}, got {actual_md5}")
    with write_atomically(target) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def _is_transient(error: BaseException) -> bool:
    """Return whether a retry may succeed. Without a network (failed DNS lookup, connection refused) it will not."""
    if isinstance(error, HTTPError):
        return error.code in _TRANSIENT_STATUSES
    cause = error.reason if isinstance(error, URLError) else error
    return isinstance(cause, TimeoutError | ConnectionResetError | ConnectionAbortedError | HTTPException)


def _get_backoff(state: RetryCallState) -> float:
    """Return the seconds until the next attempt: exponential backoff, or the server's Retry-After if that is longer."""
    error = state.outcome and state.outcome.exception()
    retry_after = error.headers.get("Retry-After", "") if isinstance(error, HTTPError) else ""
    backoff = INITIAL_BACKOFF_SECONDS * 2 ** (state.attempt_number - 1)
    return min(max(backoff, int(retry_after) if retry_after.isdecimal() else 0), MAX_BACKOFF_SECONDS)
