"""The notebook host of the page."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anywidget

from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.pool.pool import Pool
from fewshot_unsup.ui.session import LabelingSession


class LabelingWidget(anywidget.AnyWidget):
    """The labelling page, as the output of a cell in JupyterLab or VS Code.

    Args:
        pool: The images to label.
        labels: The label CSV. It is created by the first label, and every action is written to it at once.

    Raises:
        ValueError: If the label CSV cannot be read or does not match the pool, or the pool has no images to show.

    Example:
        >>> fu.ui.LabelingWidget(pool, "labels.csv")
    """

    _esm = Path(__file__).with_name("static") / "page.js"

    def __init__(self, pool: Pool, labels: PathLike = "labels.csv") -> None:
        if not isinstance(pool, Pool):
            raise TypeError(f"pool must be a Pool, but got a {type(pool).__name__}. Pass fu.Pool.learn(images).")
        super().__init__()
        self._session = LabelingSession(pool, Path(labels), "Pool")
        # The kernel handles messages one at a time, and a keypress must not wait for thumbnails or an export.
        self._executor = ThreadPoolExecutor(6, "fewshot-unsup-widget")
        self.on_msg(lambda _widget, message, _buffers: self._executor.submit(self._send_reply, message))

    def _send_reply(self, message: dict[str, Any]) -> None:
        self.send({"request_id": message["request_id"], "reply": self._session.handle_request(message["request"])})
