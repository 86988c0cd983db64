"""Adapting the library's messages, which are written for the command line, to the page."""

import re

from qcnb.app.session import get_session_directory

OPTION_LABELS = {
    "control": "Control group",
    "names": "Landmark names",
    "unit": "Unit",
    "y_axis": "y axis",
    "keep": "Keep columns",
    "leave_out": "Leave out",
    "columns": "Column roles",
    "accept": "Accept subjects",
    "skip_unusable": "Go on without the subjects that cannot be used",
}
"""The label of the control for each field of `ReadOptions`."""

_FLAG_NAMES = "|".join(name.replace("_", "-") for name in OPTION_LABELS)
_FLAG = re.compile(rf"(?<![\w-])--({_FLAG_NAMES}|column)\b")
_PYTHON_HINT = re.compile(r" \([^()]*=[^()]* in Python\)")


def adapt_message(message: str) -> str:
    """Name controls instead of flags, and uploaded files without their temporary directory."""

    def get_label(match: re.Match[str]) -> str:
        option_name = match[1].replace("-", "_")
        return f"“{OPTION_LABELS.get(option_name, OPTION_LABELS['columns'])}”"

    temporary_prefix = re.escape(str(get_session_directory())) + r"[/\\]\w+[/\\](upload[/\\])?"
    return _FLAG.sub(get_label, _PYTHON_HINT.sub("", re.sub(temporary_prefix, "", message)))
