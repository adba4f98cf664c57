"""The configuration of an FFWM: a preset, its width, and the paper's ablations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sdk.common.validation import validate_choice, validate_integer
from sdk.errors import Error

PRESETS = ("edge", "paper")
# The rows of the paper's Table 3.
ABLATIONS = ("ipm", "ipp", "iap", "wam", "flip", "warp", "att", "adversarial", "identity", "pixel", "perceptual")
# Ablating a parent disables its components too.
_PARENT_COMPONENTS = {"ipp": "ipm", "iap": "ipm", "flip": "wam", "warp": "wam", "att": "wam"}

# Widths are channel counts.
FULL_WIDTH = 64
_MAX_WIDTH = 256
_WIDTH_MULTIPLE = 8


@dataclass(frozen=True)
class ModelConfig:
    preset: str = "edge"
    width: int = FULL_WIDTH
    """The channel count of the paper preset's first layers."""
    without: tuple[str, ...] = ()
    """The disabled components, from `ABLATIONS`, as given to --without."""

    def __post_init__(self) -> None:
        validate_choice("preset", self.preset, PRESETS)
        for component in self.without:
            validate_choice("ablation", component, ABLATIONS)
        if validate_integer("width", self.width, _WIDTH_MULTIPLE, _MAX_WIDTH) % _WIDTH_MULTIPLE:
            raise Error(f"width must be a multiple of {_WIDTH_MULTIPLE}, not {self.width}.")
        if self.preset == "edge" and self.width != FULL_WIDTH:
            raise Error(f"Only the paper preset has a configurable width, but width is {self.width} with preset edge.")

    def is_enabled(self, component: str) -> bool:
        return component not in self.without and _PARENT_COMPONENTS.get(component) not in self.without

    def to_dict(self) -> dict[str, Any]:
        """Return the value of a checkpoint's `design` key. The keys are part of the checkpoint format."""
        return {"preset": self.preset, "width": self.width, "without": self.without}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ModelConfig":
        """Invert `to_dict`. A missing key takes its default."""
        values = cls().to_dict() | dict(stored)
        return cls(preset=values["preset"], width=values["width"], without=values["without"])


EDGE_CONFIG = ModelConfig("edge")
PAPER_CONFIG = ModelConfig("paper")
