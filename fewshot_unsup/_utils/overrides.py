"""Detects a user's overrides, which rule out some fast paths."""


def is_overridden(instance: object, base: type, *names: str) -> bool:
    """Return whether `instance` or its class replaces any of the named methods of `base`."""
    return any(getattr(getattr(instance, name), "__func__", None) is not getattr(base, name) for name in names)
