"""`frontalize-train fit-quality`."""

from pathlib import Path

import numpy as np

from ffwm.data.manifest import RECOGNIZER_FILENAME, load_manifest
from ffwm.data.sampling.views import build_face_sampler
from ffwm.evaluation.embedders import OnnxEmbedder
from ffwm.output_guards import validate_output_file
from ffwm.training.quality import MIN_QUALITY_SAMPLE_COUNT, generate_quality_samples, train_quality_regressor
from sdk.common.atomic_files import replace_atomically
from sdk.common.validation import validate_integer
from sdk.errors import Error

_MAX_SAMPLE_COUNT = 10**7


def fit_quality_regressor(
    data_directory: Path,
    output_path: Path,
    recognizer_path: Path | None,
    sample_count: int,
    held_out_sample_count: int,
    overwrite: bool,
) -> None:
    """Write the regressor to `output_path`, in the format of sdk/quality.npz."""
    validate_integer("--samples", sample_count, MIN_QUALITY_SAMPLE_COUNT, _MAX_SAMPLE_COUNT)
    validate_integer("--held-out-samples", held_out_sample_count, MIN_QUALITY_SAMPLE_COUNT, _MAX_SAMPLE_COUNT)
    if output_path.suffix != ".npz" or output_path.is_dir():
        raise Error(f"--out must be a file whose name ends in .npz, not {output_path}.")
    validate_output_file(output_path, overwrite)
    manifest = load_manifest(data_directory)
    if not manifest.get_split(True):
        raise Error(f"{data_directory} has no held-out images to validate on. Prepare more images.")
    recognizer_path = recognizer_path or data_directory / RECOGNIZER_FILENAME
    if not recognizer_path.is_file():
        raise Error(f"The recognizer {recognizer_path} does not exist. Set --identity to an ONNX recognizer.")
    # Sample generation is slow, so everything else that can fail comes first.
    embedder = OnnxEmbedder(recognizer_path)
    training_sampler, held_out_sampler = (
        build_face_sampler(manifest.get_split(held_out)) for held_out in (False, True)
    )
    output_path.parent.mkdir(parents=True, exist_ok=True)
    arrays, correlation = train_quality_regressor(
        generate_quality_samples(training_sampler, sample_count, embedder),
        generate_quality_samples(held_out_sampler, held_out_sample_count, embedder),
    )
    # Another run may have written the file in the meantime.
    validate_output_file(output_path, overwrite)
    with replace_atomically(output_path) as temporary_path:
        np.savez(temporary_path, **arrays)
    print(f"Correlation on held-out images: {correlation:.2f}")
    print(f"The weights are in {output_path}")
