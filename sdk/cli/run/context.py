"""The state and options that the threads of one run share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sdk.cli.common.progress import ProgressReporter
from sdk.cli.run.contact_sheet import ContactSheet
from sdk.cli.run.job_keys import JobKeys
from sdk.cli.run.output_directory import OutputDirectory
from sdk.cli.run.preview import PreviewWindows
from sdk.cli.run.stop_request import StopRequest
from sdk.frontalizer import Frontalizer


@dataclass
class RunContext:
    frontalizer: Frontalizer
    directory: OutputDirectory
    job_keys: JobKeys
    progress: ProgressReporter
    preview: PreviewWindows | None
    contact_sheet: ContactSheet
    best_shots_only: bool
    write_video: bool
    max_frame_count: int | None
    stop_request: StopRequest
    deferred_writes: list[Callable[[], None]] = field(default_factory=list)
    """Failed writes of best shots. They are retried once all threads have ended and released their disk space."""
