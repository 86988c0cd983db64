"""Where the work on subjects runs. This module imports quickly, so that workers can start early."""

import gc
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from qcnb.parallel import map_in_parallel, start_worker_processes
from qcnb.progress import Progress, show_progress_bar

_MIN_SUBJECTS_FOR_PROCESSES = 100
"""Threads scale poorly, but are the default for fewer subjects: processes are slow to start."""
_MAX_SUBJECTS_CHECKED_IN_THREADS = 300
"""Up to this count, the images that `read_cohort` decoded are still cached in this process."""
_HEARTBEAT_INTERVAL = 40


@dataclass(frozen=True)
class Workers:
    """Where the work on subjects runs, and where its progress is reported."""

    jobs: int = -1
    scheduler: str | None = None
    progress: Progress | None = None

    def start_processes(self, subject_count: int) -> AbstractContextManager:
        """Start any processes that will register `subject_count` subjects, during the block."""
        if self.scheduler or self._prefers_threads(subject_count):
            return nullcontext()
        return start_worker_processes(_load_registration_code, jobs=self.jobs)

    def map_registration(self, function: Callable, subjects: Sequence) -> Generator:
        """Yield ``function(subject)`` in order, and report each result as progress."""
        is_hidden = self.progress is not None or not subjects
        options = {"total": len(subjects), "disable": is_hidden}
        with show_progress_bar("Registering", " subjects", **options) as update_bar:
            yield from map_in_parallel(
                function,
                subjects,
                jobs=self.jobs,
                scheduler=self.scheduler,
                prefer_threads=self._prefers_threads(len(subjects)),
                progress=self.progress or update_bar,
            )

    def map_check(self, function: Callable, subjects: Sequence) -> Generator:
        """Yield ``function(subject)`` in order, for the image check."""
        with self._report_preparation("Checking images") as progress:
            yield from map_in_parallel(
                function,
                subjects,
                jobs=self.jobs,
                scheduler=self.scheduler,
                prefer_threads=len(subjects) <= _MAX_SUBJECTS_CHECKED_IN_THREADS,
                progress=progress,
            )

    def map_template(self, function: Callable, tasks: Sequence) -> Generator:
        """Yield ``function(task)`` in order, from local threads: the tasks are few and short."""
        with self._report_preparation("Building the template") as progress:
            yield from map_in_parallel(
                function, tasks, jobs=self.jobs, prefer_threads=True, progress=progress
            )

    def _prefers_threads(self, subject_count: int) -> bool:
        return self.jobs == -1 and subject_count < _MIN_SUBJECTS_FOR_PROCESSES

    @contextmanager
    def _report_preparation(self, label: str) -> Iterator[Progress]:
        """Show a transient bar, or call `progress` with a count of 0, so that it can cancel."""
        options = {"leave": False, "delay": 1, "disable": True if self.progress else None}
        with show_progress_bar(label, " subjects", **options) as update_bar:

            def report_progress(completed_count: int, total_count: int) -> None:
                update_bar(completed_count, total_count)
                if self.progress and completed_count % _HEARTBEAT_INTERVAL == 0:
                    self.progress(0, total_count)

            yield report_progress


def _load_registration_code() -> None:
    """Import what `register_subject` needs, and initialize numba by calling one kernel."""
    gc.disable()  # Imports create long-lived objects, which no collection needs to scan.
    import numpy as np

    from qcnb.study import records

    records.Reference(np.array([0, 1, 1j]), records.Settings()).hull_distance  # noqa: B018
    gc.freeze()
    gc.enable()
