"""Few-shot image classifiers, learned from unlabelled images."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, so `fewshot-unsup --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("ui")  # It needs an extra, and `import *` must work without one.
