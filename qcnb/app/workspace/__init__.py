"""The directory that holds the user's work on one cohort. This package uses no widgets."""

from qcnb.app.workspace.edits import Point, get_record_points
from qcnb.app.workspace.locations import open_demo, open_path, open_tracing_demo, open_upload
from qcnb.app.workspace.state import Status, Step, WorkspaceState
from qcnb.app.workspace.store import Workspace

__all__ = [
    "Point",
    "Status",
    "Step",
    "Workspace",
    "WorkspaceState",
    "get_record_points",
    "open_demo",
    "open_path",
    "open_tracing_demo",
    "open_upload",
]
