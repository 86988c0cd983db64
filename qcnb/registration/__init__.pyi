from .maps import QuasiConformalMap as QuasiConformalMap
from .pair import register as register
from .pair import splitting_iterates as splitting_iterates
from .reference import Reference as Reference
from .settings import Settings as Settings
