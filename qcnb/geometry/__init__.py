"""Plane geometry on arrays. A point is x + iy or an (x, y) pair, with y increasing downwards."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
