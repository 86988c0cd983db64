from .contrast import stretch_contrast as stretch_contrast
from .images import ImageFile as ImageFile
from .images import open_image as open_image
from .images import read_image as read_image
