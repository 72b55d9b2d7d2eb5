"""The stacked engine: K copies of one small network, trained at once."""

from importlib import import_module


def missing_api() -> str | None:
    """What this version of torch lacks of the private parts that the engine imports."""
    try:
        import_module("nnfit.engines.stacked.engine")
    except (ImportError, AttributeError) as error:
        return str(error)
    return None
