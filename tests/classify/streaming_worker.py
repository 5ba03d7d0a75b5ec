"""Predicts images/ to out.csv, and logs each chunk's files. With "kill", it gets SIGKILL in the fourth chunk."""

import os
import signal
import sys
import time
from pathlib import Path

import fewshot_unsup as fu
from fewshot_unsup.classify import chunk_store

chunk_store._MIN_CHUNK_SIZE = 8
rank = os.environ.get("RANK", "0")
write_durably = chunk_store.write_durably
predict = fu.Classifier.predict


def predict_and_log(classifier, paths, **options):
    with Path(f"rank{rank}.log").open("a") as log:
        print(*paths, file=log)
    deadline = time.monotonic() + 60
    while len(list(Path().glob("rank*.log"))) < int(os.environ.get("WORLD_SIZE", 1)) and time.monotonic() < deadline:
        time.sleep(0.01)  # Every rank takes a chunk before the first is finished.
    return predict(classifier, paths, **options)


def write_or_kill(path, data):
    """The chunk's rows are on disk by now, but its result is not."""
    if "kill" in sys.argv and len(Path(f"rank{rank}.log").read_text().splitlines()) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    write_durably(path, data)


fu.Classifier.predict = predict_and_log
chunk_store.write_durably = write_or_kill
summary = fu.Classifier.load("colors.fsu").predict_to_csv("images", "out.csv")
Path(f"count{rank}.txt").write_text(str(len(summary)))
