"""Rank-1 identification by pose, on untouched and on frontalized images.

Each probe is matched against the mean embedding of each person's real frontal images. YuNet and OpenSeeFace align
every image, including the results. A result is a miss if they find no face in it, or estimate over 15 degrees of yaw.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import sdk
from benchmarks.arguments import add_methods_option, add_teachers_option, create_parser
from benchmarks.datasets import (
    LONDON_TEST_PEOPLE,
    POINTING_TEST_PEOPLE,
    PersonImage,
    find_cfp_images,
    find_london_images,
    find_pointing_images,
)
from benchmarks.reference_pipeline import ReferencePipeline
from ffwm.evaluation.embedders import Embedder, OnnxEmbedder, normalize_embedding
from ffwm.evaluation.evaluator import select_central_face
from sdk.media.image_reader import read_image

MAX_RESULT_YAW_DEGREES = 15
# The left, top and edge length of the crop that dlib's ResNet takes, in pixels of the aligned face.
DLIB_WINDOW = (17, 32, 94)
POINTING_YAW_RANGES = ((15, 30), (45, 60), (75, 90))
MAX_POINTING_PITCH_DEGREES = 15


class IdentificationProtocol(NamedTuple):
    gallery: list[PersonImage]
    probe_groups: dict[str, list[PersonImage]]


class Gallery:
    """Holds one mean embedding per person and embedder."""

    def __init__(self, images: list[PersonImage], reference: ReferencePipeline, embedders: list[Embedder]) -> None:
        self._reference = reference
        self._embedders = embedders
        faces_by_person = defaultdict(list)
        for person, path in images:
            if alignment := reference.align_portrait(read_image(path)):
                faces_by_person[person].append(alignment[0])
        self.people = list(faces_by_person)
        self._templates = [
            np.array(
                [normalize_embedding(np.mean(list(map(embedder, faces)), 0)) for faces in faces_by_person.values()]
            )
            for embedder in embedders
        ]

    def match_person(self, image: np.ndarray | None, person: str, max_yaw: float = np.inf) -> list[bool]:
        """Return for each embedder whether `image` has a face within `max_yaw` degrees that is nearest to `person`."""
        alignment = None if image is None else self._reference.align_portrait(image)
        if alignment is None or abs(alignment[1]) > max_yaw:
            return [False] * len(self._embedders)
        return [
            self.people[(templates @ embedder(alignment[0])).argmax()] == person
            for embedder, templates in zip(self._embedders, self._templates, strict=True)
        ]


def create_cfp_protocol(directory: Path) -> IdentificationProtocol:
    probe_groups = {
        "CFP, frontal": find_cfp_images(directory, "frontal/04"),
        "CFP, profile": find_cfp_images(directory, "profile/*"),
    }
    return IdentificationProtocol(find_cfp_images(directory, "frontal/0[123]"), probe_groups)


def create_london_protocol(directory: Path) -> IdentificationProtocol:
    probe_groups = {
        "London Set, three-quarter": find_london_images(directory, "3quarter", LONDON_TEST_PEOPLE),
        "London Set, profile": find_london_images(directory, "profile", LONDON_TEST_PEOPLE),
    }
    return IdentificationProtocol(find_london_images(directory, "neutral_front"), probe_groups)


def create_pointing_protocol(directory: Path) -> IdentificationProtocol:
    """The gallery comes from the first capture series and the probes from the second."""
    images = find_pointing_images(directory)
    gallery = [
        PersonImage(image.person, image.path) for image in images if image.series == 1 and image.yaw == image.pitch == 0
    ]
    probes = [
        image
        for image in images
        if image.series == 2 and image.person in POINTING_TEST_PEOPLE and abs(image.pitch) <= MAX_POINTING_PITCH_DEGREES
    ]
    probe_groups = {
        f"Pointing'04, yaw {min_yaw} to {max_yaw}": [
            PersonImage(image.person, image.path) for image in probes if min_yaw <= abs(image.yaw) <= max_yaw
        ]
        for min_yaw, max_yaw in POINTING_YAW_RANGES
    }
    return IdentificationProtocol(gallery, probe_groups)


PROTOCOL_FACTORIES = {
    "cfp": create_cfp_protocol,
    "london": create_london_protocol,
    "pointing": create_pointing_protocol,
}


def match_probes(
    gallery: Gallery, probes: list[PersonImage], frontalizers: dict[str, sdk.Frontalizer]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each row's label and its (probe, embedder) matches. Each method's probes are also split by quality."""
    yield "untouched", np.array([gallery.match_person(read_image(path), person) for person, path in probes])
    for method, frontalizer in frontalizers.items():
        matches = []
        qualities = []
        for person, path in probes:
            image = read_image(path)
            face = select_central_face(frontalizer(image), image)
            matches.append(gallery.match_person(face.image if face else None, person, MAX_RESULT_YAW_DEGREES))
            qualities.append(face.quality if face else 0.0)
        yield method, np.array(matches)
        median_quality = np.median(qualities)
        is_high_quality = np.array(qualities) >= median_quality
        yield f"  quality >= {median_quality:.2f}", np.array(matches)[is_high_quality]
        if not is_high_quality.all():
            yield f"  quality < {median_quality:.2f}", np.array(matches)[~is_high_quality]


def parse_arguments() -> argparse.Namespace:
    parser = create_parser(__doc__)
    parser.add_argument("--cfp", type=Path, metavar="DIR", help="Celebrities in Frontal-Profile, with Data/Images")
    parser.add_argument("--london", type=Path, metavar="DIR", help="the Face Research Lab London Set")
    parser.add_argument("--pointing", type=Path, metavar="DIR", help="Pointing'04")
    parser.add_argument("--dlib", type=Path, metavar="FILE", help="dlib's ResNet in ONNX, which takes RGB in 0..255")
    parser.add_argument("--arcface", type=Path, metavar="FILE", help="an ONNX recognizer with ArcFace's input")
    add_teachers_option(parser)
    add_methods_option(parser)
    arguments = parser.parse_args()
    if not (arguments.cfp or arguments.london or arguments.pointing):
        parser.error("at least one of --cfp, --london and --pointing is required")
    if not (arguments.dlib or arguments.arcface):
        parser.error("at least one of --dlib and --arcface is required")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    cv2.setNumThreads(1)
    embedders: dict[str, Embedder] = {}
    if arguments.dlib:
        embedders["dlib"] = OnnxEmbedder(arguments.dlib, DLIB_WINDOW, pixel_range="bytes")
    if arguments.arcface:
        embedders["arcface"] = OnnxEmbedder(arguments.arcface)
    reference = ReferencePipeline(arguments.teachers)
    frontalizers = {method: sdk.Frontalizer(method, threads=1) for method in arguments.methods}
    protocols = [
        create_protocol(directory)
        for option, create_protocol in PROTOCOL_FACTORIES.items()
        if (directory := getattr(arguments, option))
    ]
    print(f"{'rank-1, %':24}{'probes':>7}", *(f"{name:>8}" for name in embedders))
    for protocol in protocols:
        gallery = Gallery(protocol.gallery, reference, list(embedders.values()))
        for group_name, probes in protocol.probe_groups.items():
            print(f"{group_name} ({len(gallery.people)} people in the gallery)")
            for label, matches in match_probes(gallery, probes, frontalizers):
                print(f"  {label:22}{len(matches):7}", *(f"{rate:8.1f}" for rate in 100 * matches.mean(0)), flush=True)


if __name__ == "__main__":
    main()
