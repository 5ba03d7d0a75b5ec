"""The labelling page, in a notebook or from a local server. It needs the `ui` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fewshot_unsup._utils.validation import import_extra

if TYPE_CHECKING:
    from fewshot_unsup.ui.widget import LabelingWidget

__all__ = ["LabelingWidget"]


def __getattr__(name: str) -> Any:
    """Import the widget on first use, so that the server starts without IPython."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("anywidget", "ui")
    return import_module("fewshot_unsup.ui.widget").LabelingWidget
