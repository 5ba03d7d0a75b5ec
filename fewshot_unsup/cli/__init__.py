"""The `fewshot-unsup` command."""

import gc
import sys
import warnings

import typer

from fewshot_unsup.cli.estimate import estimate_proportions
from fewshot_unsup.cli.explain import explain_predictions
from fewshot_unsup.cli.export import export_classifier
from fewshot_unsup.cli.find import find_images
from fewshot_unsup.cli.label import label_demo_images, label_images
from fewshot_unsup.cli.predict import predict_labels

# Importing torch and timm allocates millions of objects, which the default threshold would scan again and again.
_GC_THRESHOLD = 200_000

app = typer.Typer(
    help="From a directory of unlabelled images to a classifier. Start with `label`, or try `demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("label")(label_images)
app.command("predict")(predict_labels)
app.command("export")(export_classifier)
app.command("find")(find_images)
app.command("estimate")(estimate_proportions)
app.command("explain")(explain_predictions)
app.command("demo")(label_demo_images)


def run_command_line() -> None:
    """Exit with 0 on success, 1 for bad input, 2 for bad usage and 130 after Ctrl+C."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    gc.set_threshold(_GC_THRESHOLD)
    try:
        app(prog_name="fewshot-unsup")
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit("Error: " + " ".join(line.strip() for line in str(error).splitlines()))
