import re

import qcnb
from qcnb.app import lessons


def test_template_is_sharper_after_each_round():
    box, gains = lessons.explore_template(qcnb.demo_cohort(controls=4, cases=4)), []
    for box.controls["round_index"].value in range(4):
        gains.append(float(re.search(r"<b>([\d.]+)", box.caption.value)[1]))
    assert gains == sorted(gains)
    assert gains[0] == 1 and gains[-1] > 1.3
