"""The Subjects tab: each subject's map and the quality of its registration."""

import ipywidgets as widgets
import xarray as xr

from qcnb.app.widgets.layout import (
    Notice,
    Panel,
    format_note,
    format_table,
    get_viewport_height,
    make_column,
    make_label,
    make_row,
    set_visible,
)
from qcnb.app.workspace.sources import get_natural_sort_key
from qcnb.figures.plot import Plot
from qcnb.figures.subject import VIEWS, subject_figure
from qcnb.study import get_quality_table

_VIEW_LABELS = {"magnitude": "|μ|", "angle": "arg μ"}
_VIEW_DESCRIPTIONS = {
    "landmarks": "The image and its landmarks, rotated and scaled to the reference's pose.",
    "grid": "A square grid on the reference, mapped onto this subject.",
    "magnitude": "How unequally the map stretches. 0 is no change of shape; at 0.2 one direction "
    "is stretched 1.5 times as much as the other.",
    "angle": "The direction of stretch, doubled: 0° is front to back and ±180° up and down. "
    "Colour fades where there is little stretch.",
    "ellipses": "Small circles on the reference become these ellipses on the subject.",
    "blend": "The warped image over the reference's. Edges that stay still as you move the slider "
    "are well matched.",
}


class SubjectsPanel(Panel):
    """Each subject's image, landmarks, map and μ, with the quality of its registration.

    Parameters
    ----------
    study : xarray.Dataset
        A registered cohort.
    """

    def __init__(self, study: xr.Dataset) -> None:
        self.study, self._quality = study, get_quality_table(study)
        has_images, notice = "film" in study, Notice()
        views = [view for view in VIEWS if view != "blend" or has_images]
        orders = {"Worst first": "warning", "Poorest image match first": "match", "By id": "id"}
        self.order = widgets.Dropdown(
            options=[item for item in orders.items() if item[1] != "match" or has_images],
            tooltip="Worst means a warning (⚠), and then the strongest distortion",
        )
        self.subject = widgets.Select(tooltip="The arrow keys step through the subjects")
        self.view = widgets.ToggleButtons(
            options=[(_VIEW_LABELS.get(view, view.title()), view) for view in views],
            tooltips=[_VIEW_DESCRIPTIONS[view] for view in views],
            value="magnitude",
        )
        self.blend = widgets.FloatSlider(
            0.5, min=0, max=1, step=0.05, description="Subject", readout_format=".0%",
            tooltip="At 0% the reference alone; at 100% the warped subject alone",
        )  # fmt: skip
        self.plot, self._details = Plot(), widgets.HTML()
        self._title, self._description = make_label(kind="heading"), make_label()
        self.plot.layout.height = get_viewport_height(minus=116)
        self.subject.layout.height = get_viewport_height(minus=122)
        self.subject.add_class("qcnb-list")
        columns = make_row(
            make_column(self.order, self.subject, width="210px"),
            make_column(self.view, self.plot, kind="wide"),
            make_column(self._title, self._details, self._description, self.blend, width="290px"),
            kind="columns",
        )
        super().__init__(notice, columns)
        self._sort_subjects()
        self._draw_subject()
        self.order.observe(notice.wrap_callback(self._sort_subjects), "value")
        for control in (self.subject, self.view, self.blend):
            control.observe(notice.wrap_callback(self._draw_subject), "value")

    def _sort_subjects(self) -> None:
        rows = self._quality.to_dict("index")
        get_key = {
            "warning": lambda id_: (not rows[id_]["warning"], -rows[id_]["max_mu"]),
            "match": lambda id_: rows[id_]["similarity_after"],
            "id": get_natural_sort_key,
        }[self.order.value]
        ids = sorted(rows, key=get_key)
        self.subject.options = [(_format_list_entry(str(id_), rows[id_]), id_) for id_ in ids]
        self.subject.index = 0

    def _draw_subject(self) -> None:
        subject_id, view = self.subject.value, self.view.value
        self.plot.show(subject_figure(self.study, subject_id, view=view, blend=self.blend.value))
        row = self._quality.loc[subject_id].to_dict()
        details = [
            ("Group", _get_role(row) or "not given"),
            ("Largest |μ|", f"{row['max_mu']:.2f}"),
            ("Folded triangles", row["folds"]),
            ("Largest landmark residual", f"{row['max_residual']:.3f} {row['residual_unit']}"),
        ]
        if "film" in self.study:
            details += [
                ("Image correlation, pose only", f"{row['similarity_before']:.2f}"),
                ("Image correlation, registered", f"{row['similarity_after']:.2f}"),
                ("Mirrored", "yes" if row["mirrored"] else "no"),
                ("Grey values inverted", "yes" if row["inverted"] else "no"),
            ]
        warning = format_note(row["warning"], "warning") if row["warning"] else ""
        self._title.value = f"Subject {subject_id}"
        description = _VIEW_DESCRIPTIONS[view]
        is_template = not self.study.attrs["reference"]
        self._description.value = (
            description.replace("reference", "template") if is_template else description
        )
        self._details.value = format_table(details) + warning
        set_visible(self.blend, view == "blend")


def _get_role(row: dict) -> str:
    return "reference" if row["is_reference"] else row["group"]


def _format_list_entry(subject_id: str, row: dict) -> str:
    """Return the list's label. The warning sign comes first, where a long id cannot hide it."""
    label = " · ".join(filter(None, [subject_id, _get_role(row)]))
    return f"⚠ {label}" if row["warning"] else label
