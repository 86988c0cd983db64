from . import app as app
from . import cardiac as cardiac
from . import cohort as cohort
from . import figures as figures
from . import geometry as geometry
from . import io as io
from . import models as models
from . import registration as registration
from . import study as study
from .cohort import check_cohort as check_cohort
from .cohort import demo_cohort as demo_cohort
from .cohort import read_cohort as read_cohort
from .cohort import read_landmarks as read_landmarks
from .errors import InputError as InputError
from .io import read_image as read_image
from .models import compare as compare
from .models import evaluate as evaluate
from .models import open_model as open_model
from .models import predict as predict
from .models import save_model as save_model
from .models import train as train
from .registration import register as register
from .study import demo_study as demo_study
from .study import open_study as open_study
from .study import register_cohort as register_cohort
from .study import save_study as save_study

__version__: str
