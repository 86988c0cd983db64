"""Where the user is in the workflow, and what comes next."""

from typing import NamedTuple

from qcnb.app.workspace import Status, Step, WorkspaceState
from qcnb.app.workspace.state import TARGET_TRACING_COUNT

TABS = ("Data", "Landmarks", "Subjects", "Tune", "Compare", "New patient")
STUDY_TABS = TABS[2:]


class Guidance(NamedTuple):
    """The status line of the dashboard."""

    message: str
    tab: str = ""
    """The tab of the next step, if there is one."""
    is_warning: bool = False


_AFTER_REGISTRATION = {
    "Subjects": Guidance("Next: tune the paper's model, or go on to Compare.", "Tune"),
    "Tune": Guidance("Next: compare the models, and download the report.", "Compare"),
    "Compare": Guidance("Next: score a new patient.", "New patient"),
    "New patient": Guidance("Last step: upload an image, confirm its points and score it."),
}


def get_guidance(state: WorkspaceState, current_tab: str, *, has_study: bool) -> Guidance:
    """Return the next step for a user who is on `current_tab`."""
    if state.registration_progress:
        done_count, total_count = state.registration_progress
        counts = f": {done_count} of {total_count}" if total_count else ""
        return Guidance(f"Registering{counts}. It resumes if you reload the page.", "Data")
    if state.image_mismatches:
        message = f"The image check stopped {_format_count(len(state.image_mismatches))}."
        next_step = "Next: correct, accept or skip, and register again."
        return Guidance(f"{message} {next_step}", "Data", is_warning=True)
    is_stale = state.get_status(Step.STUDY) is Status.STALE
    prefix = "The study is out of date. " if is_stale else ""
    skips_incomplete = has_study and state.options.get("skip_unusable")
    if state.incomplete_count and not skips_incomplete and (step := _get_tracing_step(state)):
        return Guidance(prefix + step, "Landmarks", is_stale)
    # Once there is a study, the user has chosen to go on, and must be led further.
    if state.unreviewed_count and (not has_study or current_tab == "Landmarks"):
        count = _format_count(state.unreviewed_count)
        message = f"Next: review the detected points of {count}, most doubtful first."
        return Guidance(prefix + message, "Landmarks", is_stale)
    if state.incomplete_count and not skips_incomplete:
        message = f"Next: place the missing points of {_format_count(state.incomplete_count)}."
        return Guidance(prefix + message, "Landmarks", is_stale)
    if state.subject_count and not state.has_outcome and not has_study:
        return Guidance(
            "Next: add the groups or outcomes from a spreadsheet, and register.", "Data"
        )
    if is_stale:
        return Guidance(f"{prefix}Next: register again, with your changes.", "Data", is_stale)
    if has_study:
        inspect = Guidance("Registered. Next: inspect the subjects, worst first.", "Subjects")
        guidance = _AFTER_REGISTRATION.get(current_tab, inspect)
        if not state.unreviewed_count:
            return guidance
        warning = f"Detected points are unreviewed in {_format_count(state.unreviewed_count)}."
        return Guidance(f"{warning} {guidance.message}", guidance.tab, is_warning=True)
    if state.source:
        return Guidance("Next: read the checks and register the cohort.", "Data")
    return Guidance("Next: open a cohort, a directory of images or a study.", "Data")


def _get_tracing_step(state: WorkspaceState) -> str:
    """Return the step that leads to the first detection, or "" if it is done or not worthwhile."""
    if not state.landmark_count:
        return "Next: choose the landmark set."
    if state.get_status(Step.DETECTOR) is not Status.MISSING or state.incomplete_count == 1:
        return ""
    target_count = min(TARGET_TRACING_COUNT, state.subject_count)
    if state.traced_count < target_count:
        counts = f"{state.traced_count} of {target_count} are done"
        return f"Next: trace {target_count} images for the detector to learn from; {counts}."
    return f"Next: press Detect, to place the points of {_format_count(state.incomplete_count)}."


def get_tab_markers(state: WorkspaceState, *, has_study: bool) -> dict[str, str]:
    """Return the suffix of each tab title that has one: ✓ if done, ⚠ if out of date."""
    if state.get_status(Step.STUDY) is Status.STALE:
        markers = dict.fromkeys(STUDY_TABS, " ⚠")
    else:
        markers = {"Data": " ✓"} if has_study else {}
    if state.source and not state.incomplete_count and not state.unreviewed_count:
        markers["Landmarks"] = " ✓"
    return markers


def _format_count(subject_count: int) -> str:
    return "1 subject" if subject_count == 1 else f"{subject_count} subjects"
