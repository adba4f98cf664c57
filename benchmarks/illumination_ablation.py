"""Test whether the Illumination Preserving Module keeps the input's illumination when the target's differs.

It trains a narrow paper model twice from the same flow networks, on pairs whose two images get independent exposures
and color casts. The error is between the face's mean color in the result and in the target under the input's light.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.arguments import create_parser
from ffwm.checkpoints.format import restore_weights
from ffwm.config import ModelConfig
from ffwm.data.manifest import load_manifest
from ffwm.data.sample import Sample
from ffwm.ops.images import convert_to_float
from ffwm.ops.masks import create_face_oval_tensor
from ffwm.tasks.factory import TaskSetup, create_task
from ffwm.tasks.paper import PaperTask
from ffwm.training.loop import run_training
from ffwm.training.task import Schedule
from sdk.geometry.alignment import CROP_SIZE

DISABLED_LOSSES = ("adversarial", "identity", "perceptual")
NETWORK_WIDTH = 8
STEP_COUNT = 300
BATCH_SIZE = 4
LEARNING_RATE = 4e-3
SCHEDULE = Schedule(STEP_COUNT, BATCH_SIZE, LEARNING_RATE, save_every=STEP_COUNT)
# The guided filter is enabled after this many training samples.
ADAPTATION_START_SAMPLE_COUNT = 300
EXPOSURE_GAIN_RANGE = (0.35, 1.1)
CHANNEL_GAIN_RANGE = (0.85, 1.15)
VALIDATION_SAMPLE_COUNT = 48
FACE_MASK_SCALE = 0.8


class RelitPaperTask(PaperTask):
    """Relights the input and the target independently, and adds the target under the input's light as "expected"."""

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        sample = super().create_sample(rng, sample_index, held_out)
        input_gains, target_gains = rng.uniform(*EXPOSURE_GAIN_RANGE, (2, 1)) * rng.uniform(*CHANNEL_GAIN_RANGE, (2, 3))
        relit_images = {
            "input": sample["input"] * input_gains,
            "target": sample["target"] * target_gains,
            "expected": sample["target"] * input_gains,
        }
        return sample | {name: image.clip(0, 255).astype(np.uint8) for name, image in relit_images.items()}


@torch.no_grad()
def measure_illumination_error(task: RelitPaperTask) -> float:
    """Return the error on held-out people, in gray levels."""
    batch = task.create_batch(0, range(VALIDATION_SAMPLE_COUNT), held_out=True)
    face_mask = create_face_oval_tensor(CROP_SIZE, FACE_MASK_SCALE)
    prediction = task.model.ffwm.eval().synthesize(convert_to_float(batch["input"])).images[-1]
    error = prediction - convert_to_float(batch["expected"])
    return float(255 * (error * face_mask).mean((2, 3)).abs().mean() / face_mask.mean())


def run_ablation(prepared_directory: Path, run_directory: Path) -> None:
    setup = TaskSetup(
        load_manifest(prepared_directory), run_directory, ModelConfig("paper", NETWORK_WIDTH, DISABLED_LOSSES)
    )
    run_training(create_task("flows", setup), SCHEDULE, run_directory)
    initial_weights = create_task("frontalizer", setup).model.state_dict()
    split_indices = setup.create_split_indices(setup.load_network_weights("prior"))
    for variant, disabled_parts in (("with", DISABLED_LOSSES), ("without", (*DISABLED_LOSSES, "ipm"))):
        config = ModelConfig("paper", NETWORK_WIDTH, disabled_parts)
        task = RelitPaperTask(split_indices, config, None, None, ADAPTATION_START_SAMPLE_COUNT)
        restore_weights(task.model, initial_weights)
        run_training(task, SCHEDULE, run_directory / variant)
        print(f"Illumination error {variant} the module: {measure_illumination_error(task):.1f} gray levels")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("prepared_directory", type=Path, help="the output of `frontalize-train prepare`, with --people")
    prepared_directory = parser.parse_args().prepared_directory
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as run_directory:
        run_ablation(prepared_directory, Path(run_directory))


if __name__ == "__main__":
    main()
