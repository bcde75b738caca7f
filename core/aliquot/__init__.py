"""Read a big table once, then explore it in moments, with error bars that hold."""

import lazy_loader

from aliquot import errors as errors

# The names in __init__.pyi load on first use, so that `aliquot --help` does not wait for Polars.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
