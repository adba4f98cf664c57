"""`frontalize run`: write the frontalized faces of images, directories, videos and cameras."""

import argparse
import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sdk.cli.common.entry_point import EXIT_STATUS_INTERRUPTED
from sdk.cli.common.options import add_frontalizer_options, add_rotation_and_recognizer_options
from sdk.cli.common.progress import ProgressReporter
from sdk.cli.run.contact_sheet import ContactSheet
from sdk.cli.run.context import RunContext
from sdk.cli.run.job_keys import JobKeys
from sdk.cli.run.output_directory import OutputDirectory
from sdk.cli.run.preview import PreviewWindows
from sdk.cli.run.result_writer import SHEET_ITEM, ResultWriter
from sdk.cli.run.scheduler import compute_intra_op_thread_count, process_sources
from sdk.cli.run.sources import collect_sources
from sdk.cli.run.stop_request import StopRequest
from sdk.common.validation import validate_integer
from sdk.errors import Error
from sdk.frontalizer import Frontalizer
from sdk.inference.selection import BACKENDS
from sdk.methods.registry import METHODS
from sdk.pipeline.options import MAX_THREAD_COUNT

_MAX_FRAME_COUNT = 10**12


def add_subcommand(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("run", help="frontalize images, videos and cameras", description=__doc__)
    parser.add_argument(
        "source_arguments",
        nargs="+",
        metavar="SOURCE",
        help="image, video, directory, camera index, /dev/videoN, csi://N, URL or GStreamer pipeline",
    )
    parser.add_argument(
        "-o",
        "--out",
        dest="output_directory",
        type=Path,
        required=True,
        metavar="DIR",
        help="output directory for the PNG files and faces.jsonl",
    )
    for flag, destination, help_text in (
        ("--sheet", "write_sheet", "also write sheet.png, with each face before and after frontalization"),
        ("--best", "best_shots_only", "for videos and cameras, write only the best shot of each track"),
        ("--video", "write_video", "also write an annotated video of each video or camera"),
        ("--show", "show_preview", "show the annotated video in a window; Q stops the run"),
    ):
        parser.add_argument(flag, dest=destination, action="store_true", help=help_text)
    parser.add_argument(
        "--frames", dest="max_frame_count", type=int, metavar="N", help="stop each video or camera after N frames"
    )
    parser.add_argument("--method", default="ffwm", help=f"{', '.join(METHODS)} (default: ffwm)")
    parser.add_argument("--backend", default="auto", help=f"{', '.join(BACKENDS)} (default: auto)")
    add_frontalizer_options(parser)
    add_rotation_and_recognizer_options(parser)
    parser.add_argument(
        "--threads",
        dest="core_count",
        type=int,
        default=min(MAX_THREAD_COUNT, os.cpu_count() or 1),
        metavar="N",
        help="number of cores to use (default: all)",
    )
    parser.set_defaults(action=frontalize_sources)


def frontalize_sources(
    source_arguments: list[str],
    output_directory: Path,
    write_sheet: bool,
    best_shots_only: bool,
    write_video: bool,
    show_preview: bool,
    max_frame_count: int | None,
    core_count: int,
    **frontalizer_options: Any,
) -> int:
    """Return the exit status, which is 1 if a source could not be read. The other sources are still processed."""
    sources = collect_sources(source_arguments, output_directory)
    validate_integer("--threads", core_count, 1, MAX_THREAD_COUNT)
    if max_frame_count is not None:
        validate_integer("--frames", max_frame_count, 1, _MAX_FRAME_COUNT)
    if (write_video or show_preview) and not (sources.videos or sources.cameras):
        raise Error("--video and --show require a video or camera source. For images, use --sheet.")
    preview = PreviewWindows() if show_preview else None
    progress = ProgressReporter(len(sources.images))
    with ExitStack() as stack:
        intra_op_thread_count = compute_intra_op_thread_count(sources, core_count)
        frontalizer = stack.enter_context(Frontalizer(threads=intra_op_thread_count, **frontalizer_options))
        directory = stack.enter_context(OutputDirectory(output_directory))
        stop_request = StopRequest()
        stack.enter_context(stop_request.handle_signals())
        job_keys = JobKeys(
            face_options=frontalizer_options | {"backend": frontalizer.backend},
            video_options={"best": best_shots_only, "frames": max_frame_count},
            is_stopping=stop_request.is_set,
        )
        sheet_key = job_keys.compute_sheet_key(sources) if write_sheet else None
        context = RunContext(
            frontalizer=frontalizer,
            directory=directory,
            job_keys=job_keys,
            progress=progress,
            preview=preview,
            contact_sheet=ContactSheet(enabled=write_sheet and not directory.get_finished_outputs(sheet_key)),
            best_shots_only=best_shots_only,
            write_video=write_video,
            max_frame_count=max_frame_count,
            stop_request=stop_request,
        )
        logger = logging.getLogger("sdk")
        logger.addHandler(progress)
        stack.callback(logger.removeHandler, progress)
        if preview:
            stack.callback(preview.close)
        is_complete = process_sources(context, sources, core_count)
        if context.contact_sheet.tiles:
            _write_contact_sheet(context, sheet_key, is_complete)
    progress.log_message(f"{progress.format_status()}; written to {os.path.join(output_directory, '')}")
    return EXIT_STATUS_INTERRUPTED if stop_request.was_signaled else int(progress.failure_count > 0)


def _write_contact_sheet(context: RunContext, job_key: str | None, is_complete: bool) -> None:
    sheet = context.contact_sheet
    writer = ResultWriter(context.directory, job_key, SHEET_ITEM)
    path = writer.write_sheet(sheet.render_image(), len(sheet.tiles), is_complete)
    if is_complete:
        writer.mark_finished()
    context.progress.log_message(f"Contact sheet: {path}")
