"""The outlines of the mean anatomy, at an age of about ten years.

Coordinates are millimetres from sella, x towards the face and y down, with the Frankfort plane
level. An outline is a smooth curve through its "x,y" points. Densities add up along the beam;
air is negative because it replaces tissue.
"""

from typing import NamedTuple

LANDMARKS = {
    "N": 66 - 8j,
    "S": 0j,
    "Ba": -23 + 35j,
    "ANS": 69 + 41j,
    "PNS": 19 + 41j,
    "A": 64.5 + 46.5j,
    "B": 58.5 + 81j,
    "Gn": 57.5 + 97j,
    "Me": 51.5 + 99.5j,
    "Go": -6 + 69j,
    "Ar": -13.5 + 28j,
    "H": 19 + 95j,
    "Tant": 58 + 65j,
    "u1": 0 + 64j,
    "Va": 3 + 92j,
    "Phw": -13 + 95j,
    "ph1": -2 + 78j,
    "ph2": -12.5 + 78j,
}


class Solid(NamedTuple):
    """A closed outline whose density builds up over `depth` mm from its edge."""

    outline: str
    density: float
    depth: float = 1.0
    cortex: float = 0.0
    """Density of the bright rim, where the beam grazes compact bone."""
    texture: float = 0.0
    """Strength of the trabecular texture, whose pattern is each subject's own."""
    blur: float = 0.35
    shift: complex = 0j


class Plate(NamedTuple):
    """A thin sheet of bone seen edge on: a line that fades towards its ends."""

    outline: str
    density: float
    width: float = 1.0


HEAD = Solid(
    "-20,-106 15,-99 45,-80 65,-52 73,-28 75,-16 73.5,-5 76,5 83,18 89.5,29 89,36 83,40.5 78.5,44"
    " 79,51 81,58 79,62.5 74,65 78,68 78,73 73,78 69.5,83 70,92 67,102 57,107 42,107 29,110"
    " 21,119 18,135 19,160 15,200 -70,200 -82,160 -73,125 -69,95 -73,68 -86,43 -103,16 -112,-18"
    " -107,-55 -88,-84 -57,-102",
    density=0.95,
    depth=70,
    blur=0.5,
)

_SKULL = (
    "-20,-101 13,-94.5 42,-76 60.5,-50 68,-28 69.5,-16 66,-8 59,-9 50,-12 38,-10 26,-2"
    " 18,12 4,19 -10,27 -23,35 -38,38 -54,39 -72,34 -90,20 -102,2 -107,-20 -102,-53 -85,-80 -55,-97"
)
_BRAIN = (
    "-20,-96 11,-89.5 39,-72 56,-49 62,-31 60,-20 48,-16 32,-10 24,-2 17,10 2,14 -12,23 -24,32"
    " -38,36 -54,36 -70,30 -86,16 -96,0 -101,-20 -97,-51 -81,-76 -53,-92"
)
_MANDIBLE = (
    "-11,20 -6,20 -3,26 2,33 8,33 14,26 17,28 16.5,40 17,52 22,61 34,67 48,71 58,72 61,73"
    " 58.5,81 59,87 59.8,92 57.5,97 51.5,99.5 42,95 28,87 15,79 3,75 -6,69 -9,60 -9.5,48"
    " -11.5,36 -13.5,28 -14,23"
)
_VERTEBRAL_BODY = "-18.5,76.5 -18,81 -17.6,86 -19,87 -25,85 -32,85 -32.3,80 -32,74.5 -30,74 -24,75"
_VERTEBRAL_ARCH = "-31,74 -36,72 -40,77 -47,79 -55,84 -55,87 -47,86 -41,85 -38,88 -34,84 -33,79"
_VERTEBRA_OFFSETS = (0j, -0.8 + 14j, -2.4 + 28j, -4.8 + 42j, -8 + 56j, -12 + 70j)
_UPPER_MOLAR = "26,47 28,46.5 30,52 32,47 34,47.5 34.6,54 35.5,58 34,61 30.5,60 27,60 25.3,57 26,53"
_LOWER_MOLAR = "26,62 29,61.5 31,62.5 35,62.5 36,66 34,70 31.5,78 30,77 29,71 25.5,76 24,75 25,68"
_UPPER_PREMOLAR = "39.5,47 41,47.5 42.3,55 43,59 40.5,63 37.5,61.5 36.7,58.5 38,54"
_LOWER_PREMOLAR = "40.5,63.3 43.3,65.5 42.5,70 40,76 38,80.5 36.8,80 37.5,72 37,66"

BONES = (
    Solid(_SKULL, 0.95, depth=5, cortex=0.26, texture=0.035, blur=0.5),
    Solid(_BRAIN, -0.62, depth=13, blur=0.6),
    # The cranial base: petrous bone, mastoid cells, clivus, then its cavities.
    Solid("-48,8 -34,3 -18,8 -6,19 -12,29 -28,31 -44,25", 0.5, 12, texture=0.12, blur=3.5),
    Solid("-58,14 -44,10 -34,22 -32,38 -39,43 -50,33", 0.05, 5, texture=0.2, blur=2),
    Solid("-7,-4 -5,3 1,6 8,11 10,18 -4,24 -14,31 -23,35 -21,28 -13,13", 0.3, 3, 0.16, 0.1),
    Solid("8,0 16,-2 24,1 25,10 19,16 10,15 5,9", -0.33, 4, 0.16, 0.15, 0.6),
    Solid("-25,20 -22,19 -19.5,22 -20.5,27 -24,27.5 -26,24", -0.55, 2, blur=0.7),
    Solid("61,-24 64,-25 66,-18 64,-12 59,-12", -0.4, 2, 0.15, blur=0.5),
    # The middle face: ethmoid cells, orbit, nasal bone, maxilla and its sinus.
    Solid("22,-6 42,-15 61,-10 63,10 62,26 64,40 40,41 19,40 17,20", 0.22, 6, texture=0.05, blur=2),
    Solid("27,0 42,-3 55,-3 57,8 51,17 38,15 27,12", -0.24, 6, texture=0.05, blur=1.2),
    Solid("26,19 36,16 49,21 56,27 55,37 44,42 31,40 24,32", -0.46, 7, 0.14, 0.02, 0.6),
    Solid("66,-8 68,-1 74,9 76.5,14 73,12 66,3 62.5,-5", 0.26, 1.5, 0.1),
    Solid("44,8 48,9 50,20 53,26 47,31 42,35 39,30 42,20", 0.2, 4, texture=0.03, blur=0.9),
    Solid(
        "19,41 30,39.8 46,39 60,39 65,40 69,41 66,43 64.5,46.5 66,54 62,56 56,51 48,45.5 34,43",
        *(0.3, 2, 0.22, 0.1),
    ),
    Solid("20,43 40,43 60,44 63,55 48,56 24,54", 0.2, 4, texture=0.14, blur=0.9),
    Solid("13,18 18,19 18.5,32 19,45 15,47 11,34", 0.2, 3, texture=0.1, blur=0.6),
    # The two sides of the jaw never overlie each other exactly.
    Solid(_MANDIBLE, 0.23, 3, 0.14, 0.06),
    Solid(_MANDIBLE, 0.13, 4, 0.04, blur=0.6, shift=0.3 - 1.6j),
    Solid("18,62 36,68 56,74 54,94 42,92 16,76", 0.2, 7, texture=0.09, blur=2),
    Solid("59,73 58.3,81 59.6,92 57.3,97 51.5,99.2 47,95 47,87 52,78 55,73", 0.16, 2, 0.36, 0.1),
    Solid("19,95 20,98 18,102.5 14.5,102 12,98.5 4,95 -6,90.5 -5,89 5,92 14,94.5", 0.11, 2.5, 0.1),
    # Atlas, axis and the vertebrae below them.
    Solid("-15,40 -12.8,44 -14,49.5 -17.5,49 -18.3,43", 0.22, 2, 0.2, 0.08),
    Solid("-19,41 -30,40 -37,45 -48,45 -54,47 -53,53 -46,51 -35,51 -21,52", 0.2, 2, 0.15, 0.1),
    Solid(
        "-23,39 -19.7,43 -19.5,53 -18,62 -17.3,72 -19,73 -25,70.5 -31.5,70.5 -31.5,60 -28.5,51"
        " -27.5,42",
        *(0.24, 2.5, 0.18, 0.1),
    ),
    Solid("-31,57 -39,58 -50,58 -59,63 -59,70 -50,71 -42,69 -37,72 -33,67", 0.15, 4, 0.13, 0.06),
    *(Solid(_VERTEBRAL_BODY, 0.22, 2, 0.24, 0.07, shift=offset) for offset in _VERTEBRA_OFFSETS),
    *(Solid(_VERTEBRAL_ARCH, 0.14, 4, 0.12, 0.06, shift=offset) for offset in _VERTEBRA_OFFSETS),
)

TEETH = (
    Solid("58.5,45 61,46.5 65.5,54 69,61 69.5,68 66,64 61.5,59 60,53", 0.5, 2, 0.1),
    Solid("66,65.8 65,71 61,77 55,86 53.6,85 56.5,76 60,70", 0.45, 2, 0.1),
    Solid("53,43 55,44 58,53 60,60 58,65 53.8,61 53,53", 0.3, 2.5, 0.06),
    Solid("57,66 58.5,70 55,77 49.5,87 48,86 50,76 52.5,69", 0.28, 2.5, 0.06),
    *(Solid(_UPPER_PREMOLAR, 0.42, 2, 0.08, shift=offset) for offset in (0j, 7.5 + 1.2j)),
    *(Solid(_LOWER_PREMOLAR, 0.4, 2, 0.08, shift=offset) for offset in (0.5, 8 + 1.6j)),
    *(Solid(_UPPER_MOLAR, 0.32, 2, 0.06, shift=offset) for offset in (0j, 1 - 0.7j)),
    *(Solid(_LOWER_MOLAR, 0.3, 2, 0.06, shift=offset) for offset in (0j, 1 - 0.5j)),
    # Second molars, not yet erupted.
    Solid("17,46 21,44.5 24.5,47 24,53 20,54 16.5,52", 0.4, 2, 0.12),
    Solid("14,60 18,59 23,61.5 23,67 19,69.5 13.5,66.5", 0.4, 2, 0.12),
)

SOFT_TISSUES = (
    # The airway, from the nose around the soft palate and the tongue down to the trachea.
    Solid(
        "22,27 22,38 16,41 8,47 2,55 -1,62 0,64.5 3,63 1,69 -2,78 -0.5,86 3,92 1,93 -3,87 -4,88"
        " -1,97 2,106 0,118 0,140 -1,175 -15,175 -14,140 -12,116 -13,104 -13,95 -12.5,78 -11,62"
        " -8,48 -1,37 10,29",
        *(-0.36, 3.5),
        blur=0.55,
    ),
    # The slit of air over the tongue, which shows its back and the underside of the soft palate.
    Solid("1,66 8,57 18,49 32,46 46,49 56,57 59,65 55,60 45,52.5 32,49.5 19,52 9,60", -0.2, 1.5),
    Solid("19,41.5 20,45 13,52 6,60 0,64 0.5,59 5,51 11,45", 0.1, 2.5, blur=0.6),
    Solid("62,14 72,18 80,31 76,38 64,38 56,30", -0.07, 5, blur=1.5),
    Solid("-130,150 -80,136 -40,146 0,165 20,200 -130,200", 0.8, 25, blur=3),
)

PLATES = (
    Plate("-8,-2 -6,-4.5 -4.8,-2 -4,2.8 0,4.8 4,3 5,-1.5 6,-4 14,-5 26,-6.5", 0.5),  # sella
    Plate("2,-5 12,-7 26,-12 40,-17.5 53,-17 61,-11", 0.45, 1.3),  # roofs of the orbits
    Plate("10,-5 26,-9.5 40,-15 52,-15 60,-9", 0.25),
    Plate("20,-6 36,-5 50,-6 62,-8", 0.25),  # cribriform plate
    Plate("22,-20 26,-8 26,3 21,13 10,19 -4,21", 0.33, 1.2),  # greater wings of the sphenoid
    Plate("25,-16 29,-6 28.5,5 23,15 12,21", 0.2),
    Plate("58,-13 52,-5 49.5,6 51,15 55,19.5 58,19", 0.36, 1.3),  # rim of the orbit
    Plate("26,12 35,14.5 45,18.5 53,20 58,22", 0.32),  # its floor
    Plate("43,10 42,22 41,32 44,37 48,32 52,24", 0.36, 1.2),  # key ridge
    Plate("24,11 23,20 21,30 20.5,40", 0.34),  # pterygomaxillary fissure
    Plate("14,15 17,21 18.5,31 18.5,40", 0.26),
    Plate("30,-7 31.5,2 30,10 33,15", 0.16),  # walls of the ethmoid cells
    Plate("38,-10 40,-2 37,5 40,13", 0.15),
    Plate("45,-11 44,-3 46,4 44,11", 0.12),
    Plate("29,3 36,1 43,3.5 50,1", 0.12),
    Plate("62,-5 62,8 63,22 62,33 66,40", 0.2, 1.2),  # rim of the nose
    Plate("22,32 34,29 48,30 58,34", 0.13, 2.5),  # lower concha
    Plate("15,41.3 32,40.5 50,39.6 70,41", 0.35, 1.2),  # floor of the nose
    Plate("-20,21 -12,16.5 -5,18 1,23 10,22 26,22 42,26", 0.2, 2),  # zygomatic arch
    Plate("-60,8 -44,3 -30,2 -16,7 -8,14", 0.2, 2),  # petrous ridge
    Plate("-8,64 -2,71.5 14,77 28,85.5 42,93.5 52,98", 0.26, 2.6),  # lower border of the jaw
    Plate("1,42 4,56 14,70 30,80 42,83", -0.09, 2.2),  # its nerve canal
    Plate("16,32 15,48 20,62 32,71", 0.15, 1.8),  # oblique ridge
    Plate("22,59.5 34,61.7 46,63.7 60,66", -0.3, 0.9),  # between the rows of teeth
    Plate("-97,-44 -83,-75 -54,-93 -20,-97 12,-90.5 40,-72.5 57,-48 62,-28", 0.2, 1.4),
    Plate("5,-97 10,-74 13,-52 19,-30 22,-14", -0.06, 1.4),  # coronal suture
    Plate("-103,-40 -88,-24 -76,-6 -62,8 -54,20", -0.07, 1.6),  # lambdoid suture
    Plate("16,-8 6,-28 -6,-42 -14,-66 -28,-84", -0.045, 1.3),  # grooves of the meningeal vessels
    Plate("6,-28 -16,-30 -40,-44 -62,-48", -0.04, 1.2),
)
