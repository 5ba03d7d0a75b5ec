"""`fewshot-unsup label` and `fewshot-unsup demo`."""

import threading
import webbrowser
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import fewshot_unsup as fu
from fewshot_unsup.cli import options

PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. 0 selects a free one.")]
BrowserOption = Annotated[bool, typer.Option(help="Open the page in the default browser.")]


def label_images(
    directory: options.DirectoryArgument,
    labels: Annotated[Path, typer.Option(help="The label CSV to create or continue.")] = options.DEFAULT_LABELS,
    port: PortOption = 0,
    browser: BrowserOption = True,
    encoder: options.EncoderOption = None,
    size: options.SizeOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Label images in the browser. Every action is saved to the label CSV at once."""
    options.check_directory(directory)
    if labels.is_dir():
        raise IsADirectoryError(f"--labels must be a CSV file, but {labels} is a directory.")
    has_labels = labels.exists() and labels.stat().st_size > 0

    from fewshot_unsup._utils.validation import import_extra

    for module in ("starlette", "uvicorn"):
        import_extra(module, "ui")
    from fewshot_unsup.ui.server import LabelingServer, bind_socket
    from fewshot_unsup.ui.session import LabelingSession

    learn_options = options.get_learn_options(encoder, size, cache)
    grow_pool = partial(fu.Pool.add_images, images=directory, cache=learn_options["cache"], skip_unreadable=True)
    # The port and the first stage come first, so that bad input ends the command with an error.
    with bind_socket(port) as listener:
        pools = fu.Pool.learn_incrementally(directory, labels=labels if has_labels else None, **learn_options)
        pool, total_image_count = next(pools)
        session = LabelingSession(pool, labels, directory.resolve().name, total_image_count, grow_pool)
        threading.Thread(target=session.follow_pools, args=[pools], daemon=True).start()
        server = LabelingServer(session, listener)
        typer.echo(f"Open {server.url}\nLabels are saved to {labels.absolute()}. Press Ctrl+C to stop.")
        if browser:
            # A text-mode browser would block.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()


def label_demo_images(
    directory: Annotated[Path, typer.Argument(help="Where to write the images and labels.")] = Path("shapes-demo"),
    port: PortOption = 0,
    browser: BrowserOption = True,
    encoder: options.EncoderOption = None,
) -> None:
    """Try the labelling page on generated pictures of five shapes."""
    from fewshot_unsup.cli.shapes import write_shape_images

    if not (directory / "images").exists():
        write_shape_images(directory / "images")
    label_images(directory / "images", directory / "labels.csv", port, browser, encoder)
