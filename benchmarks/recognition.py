"""The exemplar paper's experiment: the recognizer's accuracy on non-frontal faces, after each frontalization method.

python -m benchmarks.recognition PEOPLE

Faces under 15 degrees of yaw form the gallery, and those from 30 degrees are the probes. As in the paper, a gallery has
six people. The figures are pooled over random galleries.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sdk
from sdk.exemplar import Recognizer
from sdk.imaging.resampling import warp_inpainted_crop
from sdk.media.discovery import find_files_by_person
from sdk.media.frame_input import load_frame
from sdk.methods.exemplar.grid import estimate_frontal_alignment

METHODS = ("exemplar-paper", "exemplar", "ffwm")
BASELINE = "alignment only"
GALLERY_PERSON_COUNT = 6
TRIAL_COUNT = 50
# Half-open ranges of absolute yaw, in degrees.
GALLERY_YAW_RANGE = (0, 15)
PROBE_YAW_RANGES = {"rank-1, 30-60": (30, 60), "rank-1, 60-90": (60, 180)}
IMPOSTOR_YAW_RANGE = (0, 180)


class Sample(NamedTuple):
    """The largest face of one image."""

    absolute_yaw: float
    images_by_method: dict[str, np.ndarray]


def frontalize_dataset(directory: Path) -> dict[str, list[Sample]]:
    """Return each person's samples. All methods use the same landmarks."""
    frontalizers = {method: sdk.Frontalizer(method, threads=1) for method in METHODS}
    samples_by_person = defaultdict(list)
    for name, paths in find_files_by_person([directory]).items():
        for frame in map(load_frame, paths):
            for face in frontalizers["exemplar"](frame)[:1]:
                images = {BASELINE: warp_inpainted_crop(frame, estimate_frontal_alignment(face.landmarks))[0]}
                for method, frontalizer in frontalizers.items():
                    images[method] = frontalizer(frame, landmarks=face.landmarks)[0].image
                samples_by_person[name].append(Sample(abs(face.yaw), images))
    return samples_by_person


def run_trials(samples_by_person: dict[str, list[Sample]], method: str) -> dict[str, list[bool]]:
    """Return each metric's outcomes, one for each probe of each trial."""

    def select_images(name: str, yaw_range: tuple[float, float]) -> list[np.ndarray]:
        return [images[method] for yaw, images in samples_by_person[name] if yaw_range[0] <= yaw < yaw_range[1]]

    names = [name for name in samples_by_person if select_images(name, GALLERY_YAW_RANGE)]
    if len(names) <= GALLERY_PERSON_COUNT:
        raise SystemExit(
            f"PEOPLE must contain at least {GALLERY_PERSON_COUNT + 1} people with a frontal image, not {len(names)}."
        )
    rng = np.random.default_rng(0)
    outcomes: dict[str, list[bool]] = {metric: [] for metric in (*PROBE_YAW_RANGES, "true accepts", "false accepts")}
    for _ in range(TRIAL_COUNT):
        impostor, *enrolled_names = rng.choice(names, GALLERY_PERSON_COUNT + 1, replace=False).tolist()
        recognizer = Recognizer({name: select_images(name, GALLERY_YAW_RANGE) for name in enrolled_names})
        for metric, yaw_range in PROBE_YAW_RANGES.items():
            matches = [(name, recognizer(image)) for name in enrolled_names for image in select_images(name, yaw_range)]
            outcomes[metric] += [match.nearest == name for name, match in matches]
            outcomes["true accepts"] += [match.person == name for name, match in matches]
        impostor_images = select_images(impostor, IMPOSTOR_YAW_RANGE)
        outcomes["false accepts"] += [recognizer(image).person is not None for image in impostor_images]
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="PEOPLE", help="a data set with one directory for each person")
    samples_by_person = frontalize_dataset(parser.parse_args().directory)
    for method in (BASELINE, *METHODS):
        figures = (
            f"{metric}: {np.mean(outcomes):4.0%} of {len(outcomes)}"
            for metric, outcomes in run_trials(samples_by_person, method).items()
            if outcomes
        )
        print(f"{method:16}", *figures, sep="   ", flush=True)


if __name__ == "__main__":
    main()
