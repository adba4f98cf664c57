"""The paper preset, from training to inference on a frame."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import pytest
import torch

import sdk
from ffwm.checkpoints.format import load_checkpoint, restore_weights, select_weights
from ffwm.cli import main
from ffwm.config import ABLATIONS, PAPER_CONFIG, ModelConfig
from ffwm.networks.paper.model import PaperFFWM
from ffwm.ops.images import convert_to_float
from ffwm.training.loop import compute_held_out_losses, run_training
from ffwm.training.task import Schedule
from frontalize_export.cli import main as export_main
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import compute_paper_crop_matrix
from sdk.geometry.landmarks import NOSE_TOP
from sdk.geometry.pose import MEAN_FACE, Pose
from tests.support.markers import requires_shared_data
from tests.support.samples import SAMPLE_FACE_DIRECTORY, SHARED_DIRECTORY, WEIGHTS_DIRECTORY, load_sample_image
from tests.support.training import create_test_task, run_fit

torch.set_num_threads(1)

NARROW_CONFIG = ModelConfig("paper", 8)


class ShortRun(NamedTuple):
    """The losses are held-out ones, by network name and then by loss name."""

    directory: Path
    initial_losses: dict
    final_losses: dict


@pytest.fixture(scope="module")
def short_run(dataset_directory, tmp_path_factory):
    run = ShortRun(tmp_path_factory.mktemp("run"), {}, {})
    for network_name, schedule in (("flows", Schedule(25, 2, 5e-3)), ("frontalizer", Schedule(16, 2, 2e-3))):
        task = create_test_task(network_name, dataset_directory, run.directory, NARROW_CONFIG, use_vgg=True)
        task.schedule = schedule
        run.initial_losses[network_name] = compute_held_out_losses(task, task.model, batch_count=1)
        run_training(task, schedule, run.directory)
        run.final_losses[network_name] = compute_held_out_losses(task, task.model, batch_count=1)
    return run


def load_paper_network(checkpoint_path, config):
    network = PaperFFWM(config).eval()
    restore_weights(network, select_weights(load_checkpoint(checkpoint_path)["weights"], "ffwm."))
    return network


@pytest.mark.parametrize("network_name", ["flows", "frontalizer"])
def test_training_lowers_held_out_loss(short_run, network_name):
    initial_loss = sum(short_run.initial_losses[network_name].values())
    assert sum(short_run.final_losses[network_name].values()) < 0.9 * initial_loss


def test_paper_task_computes_all_published_losses(short_run):
    expected_names = {"pixel", "perceptual", "adversarial", "illumination", "identity"}
    assert short_run.initial_losses["frontalizer"].keys() >= expected_names


@pytest.mark.parametrize(("preset", "width"), [("paper", 8), ("edge", 64)])
def test_each_ablation_gives_distinct_losses(dataset_directory, short_run, preset, width):
    distinct_losses = set()
    for without in ((), *zip(ABLATIONS)):
        config = ModelConfig(preset, width, without)
        task = create_test_task(
            "frontalizer", dataset_directory, short_run.directory, config, use_vgg=preset == "paper"
        )
        torch.manual_seed(0)
        with torch.no_grad():
            losses = task(task.create_batch(0, range(3)))
        distinct_losses.add(tuple((name, loss.item()) for name, loss in losses.items()))
    assert len(distinct_losses) == 1 + 11


def test_fit_does_not_resume_with_different_config(dataset_directory, short_run, capsys):
    assert run_fit("frontalizer", dataset_directory, short_run.directory, "--without=perceptual") == 2
    assert "was trained with ModelConfig(preset='paper', width=8, without=())" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("precision", "kernel_type", "max_error"),
    [
        ("fp32", onnx.TensorProto.FLOAT, 0.01),
        ("fp16", onnx.TensorProto.FLOAT16, 0.5),
        ("int8", onnx.TensorProto.INT8, 4),
    ],
)
def test_export_is_folded_and_padded_and_runs_on_frames(short_run, tmp_path, precision, kernel_type, max_error):
    checkpoint_path = short_run.directory / "frontalizer.pt"
    model_path = tmp_path / "model.onnx"
    calibration = ["--calibrate", str(SAMPLE_FACE_DIRECTORY)] if precision == "int8" else []
    assert export_main([str(checkpoint_path), "-o", str(model_path), "--precision", precision, *calibration]) == 0
    graph = onnx.load(model_path).graph
    assert not {"BatchNormalization", "ReduceL2", "MatMul"} & {node.op_type for node in graph.node}
    kernels = [initializer for initializer in graph.initializer if len(initializer.dims) == 4]
    assert all(count % 8 == 0 or count <= 3 for kernel in kernels for count in kernel.dims[:2])
    assert kernel_type in {kernel.data_type for kernel in kernels}

    frame = load_sample_image("a", 80)
    with sdk.Frontalizer(model=model_path) as frontalizer:
        crops = frontalizer.crop(frame)
        (face,) = frontalizer(frame)
        (image,) = frontalizer.frontalize_crops(crops)
    expected_image = load_paper_network(checkpoint_path, NARROW_CONFIG)(torch.tensor(crops))[0][0].float().numpy()
    assert np.abs(image - expected_image).mean() < max_error
    assert np.array_equal(face.image[:-3], image[3:])
    assert face.visibility[70, 40] > 0.9
    assert face.visibility[70, 90] < 0.1


def test_inspect_renders_one_row_per_image_for_both_presets(short_run, tmp_path):
    image_paths = [str(SAMPLE_FACE_DIRECTORY / name) for name in ("a_45.jpg", "b_80.jpg")]
    for directory in (short_run.directory, WEIGHTS_DIRECTORY):
        output_path = tmp_path / f"{directory.name}.png"
        assert main(["inspect", str(directory / "frontalizer.pt"), *image_paths, "-o", str(output_path)]) == 0
        tiles = cv2.imread(str(output_path))[18:].reshape(2, 128, 6, 128, 3)
        assert len({tiles[row, :, column].tobytes() for row in range(2) for column in range(6)}) == 12


@pytest.mark.parametrize("pose", [Pose(0, 0, 0), Pose(70, 0, 25), Pose(-40, 10, -10)])
def test_paper_crop_is_centered_on_nose_top_and_ends_at_chin(pose):
    landmarks = MEAN_FACE @ pose.to_rotation_matrix()[:2].T * 9 + 300
    crop_landmarks = transform_points(landmarks, compute_paper_crop_matrix(landmarks, pose))
    assert crop_landmarks[NOSE_TOP] == pytest.approx([63.5, 63.5])
    assert crop_landmarks[:, 1].max() == pytest.approx(127.5)


def test_export_reports_file_missing_from_upstream_checkpoint(tmp_path, capsys):
    torch.save({}, tmp_path / "latest_net_netG.pth")
    assert export_main([str(tmp_path), "-o", str(tmp_path / "model.onnx")]) == 2
    assert "lacks latest_net_flowNetF.pth" in capsys.readouterr().err


@requires_shared_data
def test_upstream_checkpoint_matches_upstream_outputs(tmp_path):
    subprocess.run([sys.executable, SHARED_DIRECTORY / "tools" / "reference_checkpoint.py", tmp_path], check=True)
    reference = np.load(SHARED_DIRECTORY / "reference" / "ffwm_outputs.npz")
    crops = reference["input_rgb"][None, ..., ::-1].copy()
    with torch.no_grad():
        images, flows = load_paper_network(tmp_path, PAPER_CONFIG).synthesize(convert_to_float(torch.tensor(crops)))
    for size, image, flow in zip((32, 64, 128), images, flows, strict=True):
        assert np.abs(image.flip(1).numpy() - reference[f"image{size}"]).max() < 1e-3
        assert np.abs(flow.numpy() - reference[f"flow{size}"]).max() < 1e-3

    assert export_main([str(tmp_path), "-o", str(tmp_path / "model.onnx")]) == 0
    with sdk.Frontalizer(model=tmp_path / "model.onnx") as frontalizer:
        rgb_images = frontalizer.frontalize_crops(crops)[..., ::-1].transpose(0, 3, 1, 2)
    assert np.abs(rgb_images - 255 * reference["image128"]).max() < 1.5
