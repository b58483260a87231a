"""Least-squares temporal-difference learning in JAX.

Names load on first use, so importing the package is instant, sets no JAX flag and starts no
backend.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
