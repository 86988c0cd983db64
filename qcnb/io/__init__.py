"""Reading and writing tables, images and netCDF files. No module here depends on a cohort."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
