import subprocess
import sys
from pathlib import Path

import fewshot_unsup as fu

# A new interpreter, since the tests have already imported the package and run backbones.
SCRIPT = """
import sys

import torch
from torch.overrides import TorchFunctionMode


class RecordImportCalls(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        frame = sys._getframe(1)
        while frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("fewshot_unsup.nn"):
            print(frame.f_globals["__name__"], "called", func.__name__)
        return func(*args, **(kwargs or {}))


with RecordImportCalls():
    import fewshot_unsup as fu
    from fewshot_unsup.nn.features import extract_features, raise_malloc_threshold

print("after import:", raise_malloc_threshold.cache_info().currsize)
extract_features(fu.Conv4(1, 4), torch.rand(2, 1, 16, 16))
print("after forward:", raise_malloc_threshold.cache_info().currsize)
"""


def test_import_runs_no_tensor_operation_and_keeps_the_malloc_threshold():
    root_directory = Path(fu.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=root_directory, text=True)
    assert output.splitlines() == ["after import: 0", "after forward: 1"]
