import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcnb import InputError, read_landmarks
from qcnb.cohort import SCHEMES
from qcnb.cohort.landmarks.labels import detect_scheme
from qcnb.cohort.schemes import get_typical_shape
from qcnb.io.cells import parse_number

XY = [[832.5, 994], [1469, 1032.25], [-12.125, 1277]]
NAMED = ["a", "b", "c"]
NUMBERED = ["1", "2", "3"]
ISBI, PAPER = SCHEMES["isbi2015"].names, SCHEMES["paper"].names


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="007.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_landmarks(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("subject,name,x,y\n007,a,832.5,994\n007,b,1469,1032.25\n007,c,-12.125,1277", NAMED),
        ("Title\n\nY (px);X (px);Point\n994;832,5;a\n1.032,25;1.469;b\n1277;−12,125;c\n;;", NAMED),
        ('name,x,y\n,px,px\na,832.5,994\nb,"1,469","1,032.25"\nc,-12.125,1277\nTotal,1,1', NAMED),
        ("id,x,y\na,832.5,994\nb,1469,1032.25\nc,-12.125,1277", NAMED),
        ("id,sex,a_x,a_y,b.X,b.Y,c y,c x\n007,f,832.5,994,1469,1032.25,1277,-12.125", NAMED),
        (",x1,x2,x3,y1,y2,y3\n007,832.5,1469,-12.125,994,1032.25,1277", NUMBERED),
        (" ,Area,X,Y\n2,0,1469,1032.25\n1,0,832.5,994\n3,0,-12.125,1277", NUMBERED),
        (
            " \tLabel\tX\tY\n1\t007.png\t832.5\t994\n2\t007.png\t1469\t1032.25\n"
            "3\t007.png\t-12.125\t1277",
            NUMBERED,
        ),
        (
            " ,Label,X,Y\n1,007.dcm:a,832.5,994\n2,007.dcm:b,1469,1032.25\n"
            "3,007.dcm:c,-12.125,1277",
            NAMED,
        ),
        ("832.5, 994\r1469, 1032.25\r\r-12.125, 1277\r", NUMBERED),
        ("832,5 994\n1469   1032,25\n-12,125 1277,0", NUMBERED),
        ("a,832.5,994\nb,1469,1032.25\nc,-12.125,1277", NAMED),
        (
            "\ufefflm = 3\r\n832,5 994\r\n1469\t1032,25\r\n\r\n-12,125 1277\r\n"
            "CURVES=1\r\nPOINTS=1\r\n5 5\r\nID=007 \r\nSCALE=\r\n",
            NUMBERED,
        ),
    ],
)
def test_each_layout_gives_the_same_points(read_text, text, names):
    table = read_text(text)
    assert list(table.columns) == ["subject", "name", "x", "y"]
    assert table.values.tolist() == [["007", n, *xy] for n, xy in zip(names, XY, strict=True)]


def test_labelme_reads_points_only(read_text):
    shapes = [{"label": n, "points": [xy]} for n, xy in zip(NAMED, XY, strict=True)]
    table = read_text(
        json.dumps({"shapes": [*shapes, {"label": "ruler", "points": XY}]}), "007.json"
    )
    assert table[["x", "y"]].values.tolist() == XY


def test_tps_marks_missing_points_but_keeps_negative_ones(read_text):
    table = read_text("LM=3\n-1 -1\n-1 5\n-2 -2\nSCALE=0.5")
    np.testing.assert_equal(table[["x", "y"]].values, [[np.nan, np.nan], [-1, 5], [-2, -2]])
    assert table.attrs["y_axis"] == "up"


def test_isbi_names_require_isbi_layout(read_text):
    lines = "".join(
        f"{800 + 10 * z.real:.0f},{900 + 10 * z.imag:.0f}\n" for z in get_typical_shape(ISBI)
    )
    assert (
        tuple(read_text(lines, "a.txt").name)
        == tuple(read_text(lines + "3\n" * 8, "a.txt").name)
        == ISBI
    )
    for other in (f"x,y\n{lines}", f"LM=19\n{lines}".replace(",", " "), lines.replace(",", " ")):
        assert read_text(other, "a.txt").name[0] == "1"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("name,x,y\n", "no points"),
        ("name,x,y\nGo,1,2\nGo,3,4\nS,5,6", '"Go" twice'),
        ("name,x,y\na,1,2\nb,1O,4", 'row 3: "1O" is not a number'),
        ("name,x,y\na,1,5,2,5", "5 cells, but the header has 3"),
        ("name;x;y\na;1.469;832", "thousands mark"),
        ("1.469,832\n1.295,994", "thousands mark"),
        ('name,x,y\n"a,1,2\nb,3,4\nc,5,6', "quote"),
        ("name,x,y,z\na,1,2,3\nb,3,4,5", "3-D"),
        ("name,x,y,x\na,1,2,3", 'two columns called "x"'),
        ("id,x1,y1,x2,y2,x3,y3,x4\na,1,2,3,4,5,6,7", 'point "4" needs one x and one y'),
        ("row,column\n1,2\n3,4", "line 1"),
        (",X\n1,63\n2,77", "line 1"),
        ("LM=3\n1 2\n3 4\nID=a", "LM=3 but has 2"),
        ("LM3=1\n1 2 3", "3-D"),
        ("x,y\n" + "1,2\n" * 501, "the limit is 500"),
        ("\0\1\2\3" * 50, "not text"),
        ("PK\3\4 and no more", "damaged"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_errors_name_the_file_and_the_cause(read_text, text, cause):
    with pytest.raises(InputError, match=rf"007\.csv.*{cause}"):
        read_text(text)


@given(
    xy=st.lists(st.tuples(*[st.floats(-5000, 5000).map(lambda v: round(v, 2))] * 2), min_size=2),
    subject=st.text("abzéüñßØ’€019 ,;'", min_size=1).map(lambda text: f"s{text}s"),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_long_table_round_trips_in_any_dialect(
    tmp_path_factory, xy, subject, dialect, encoding, line_end
):
    rows = [[subject, f"p{index}", x, y] for index, (x, y) in enumerate(xy)]
    path = tmp_path_factory.mktemp("saved") / "a.csv"
    pd.DataFrame(rows, columns=["subject", "name", "x", "y"]).to_csv(
        path,
        index=False,
        sep=dialect[0],
        decimal=dialect[1],
        encoding=encoding,
        lineterminator=line_end,
    )
    assert read_landmarks(path).values.tolist() == rows


@given(st.lists(st.sampled_from(["LM=2", "x", "y", "id", "1", "2.5", ",", ";", " ", "\n", '"'])))
def test_arbitrary_text_gives_points_or_input_error(tmp_path_factory, tokens):
    path = tmp_path_factory.mktemp("any") / "a.txt"
    path.write_text("".join(tokens))
    try:
        assert len(read_landmarks(path)) > 0
    except InputError as error:
        assert "a.txt" in str(error)


@pytest.mark.parametrize("cell", ["inf", "1e999", "1_0", "0x10", "1,2,3", "1.234.567", "(5)", "5-"])
def test_malformed_numbers_are_refused(cell):
    with pytest.raises(InputError):
        parse_number(cell)


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        (" ".join(PAPER).upper(), "paper"),
        (" ".join(ISBI).lower(), "isbi2015"),
        (" ".join(ISBI).replace("UI", "U1").replace("PogSoft", "Pog'") + " Co", "isbi2015"),
        ("Sella Nasion A-point point_B Menton GO", "isbi2015"),
        ("S N A B Va u1", "paper"),
        ("S N A B Va U1", ""),
        ("S N A B LI u1", ""),
        ("s n a b me u1", ""),
        ("S N A B UL Li", ""),
        ("S N A B Me Co", ""),
        ("A B H N S", ""),
    ],
)
def test_scheme_is_detected_from_all_labels(labels, scheme):
    assert detect_scheme([labels.split()]) == scheme


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("landmark-files/imagej/Rat-Kidney_HE.csv", 71, ["1", 63, 309]),
        ("landmark-files/labelme/ok_001.json", 19, ["l1", 374.4615, 604.9487]),
        ("landmark-files/labelme/missing_label_086.json", 18, ["l1", 379.5897, 528.0256]),
        ("landmark-files/tps/ktch_sample_curve_data.tps", 1, ["1", 150, 250]),
        ("landmark-files/tps/momit_AE_data1.tps", 24, ["1", 1404, 707]),
        ("shapes/aariz.csv", 255 * 27, ["A", 1315, 1086]),
        ("shapes/schizophrenia.csv", 28 * 13, ["1", 0.3456, -0.036]),
        ("isbi2015/mean/001.txt", 19, ["S", 832, 994]),
    ],
)
def test_real_files_give_expected_points(real_data, name, count, first):
    table = read_landmarks(real_data / name).round(4)
    assert (len(table), table.values[0, 1:].tolist()) == (count, first)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("labelme/duplicate_label_002.json", '"l11" twice'),
        ("tps/halictus_27_feb.tps", "135 of its 163 subjects.*no points"),
        ("tps/momit_JC_data.TPS", "curves but no points"),
    ],
)
def test_real_invalid_files_raise(real_data, name, cause):
    with pytest.raises(InputError, match=cause):
        read_landmarks(real_data / "landmark-files" / name)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_isbi_names_require_isbi_shape(read_text, delimiter):
    points = np.random.default_rng(0).integers(100, 900, (19, 2))
    table = read_text("".join(f"{x}{delimiter}{y}\n" for x, y in points), "a.txt")
    assert table.name.tolist() == [str(number) for number in range(1, 20)]


@pytest.mark.parametrize("ids", [[0, 1, 0, 1], [1, 2, 3, 1]])
def test_concatenated_tps_blocks_are_named_by_image(read_text, ids):
    blocks = [
        f"LM=1\n5 5\nIMAGE=C:\\x\\{name}.png\nID={i}\n" for name, i in zip("abcd", ids, strict=True)
    ]
    assert read_text("".join(blocks), "a.tps").subject.tolist() == list("abcd")


def test_imagej_summary_rows_are_not_points(read_text):
    rows = ["1,,1,2", "2,,3,4", "3,Mean,2,3", "4,SD,1,1", "5,Min,1,2", "6,Max,3,4"]
    assert read_text("\n".join([" ,Label,X,Y", *rows])).x.tolist() == [1, 3]
