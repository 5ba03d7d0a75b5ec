"""The signals that make the fused path fall back to a more general one."""


class FusionUnsupported(BaseException):
    """The backbone must run eagerly. Not an `Exception`, so that no `except Exception` in its `forward` catches it."""


class LowRankUnsupported(BaseException):
    """The inner loop must be repeated with materialized weights."""
