import pickle

import numpy as np

from qcnb.cohort import Cohort, Subject


def test_reprs_are_short_and_escape_user_text():
    subjects = tuple(Subject(f"<b>{n}", np.zeros((3, 2)), group="case") for n in range(500))
    cohort = Cohort(subjects, ("<i>", "b", "c"))
    assert repr(cohort) == "<Cohort: 500 subjects (case: 500), 3 landmarks, without images>"
    assert "&lt;i&gt;, b, c" in cohort._repr_html_()
    assert "Subject &lt;b&gt;7" in cohort["<b>7"]._repr_html_()
    assert pickle.loads(pickle.dumps(cohort))["<b>7"].sources == ("manual",) * 3
