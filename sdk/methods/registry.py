"""The methods, by the value of the `method` option."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sdk.errors import Error
from sdk.methods.base import Method
from sdk.methods.ffwm.loader import load_ffwm_method


class MethodSpec(NamedTuple):
    load: Callable[[Path | None, str, int | None, int], Method]
    """Takes the model's path, the backend, the thread count and the output size."""
    hints_by_suffix: dict[str, str]
    """What to tell a caller whose model file is of another kind."""


def _load_exemplar_method(model: Path | None, backend: str, threads: int | None, size: int, paper: bool) -> Method:
    from sdk.methods.exemplar.method import ExemplarMethod  # Imported on demand, to keep `import sdk` fast.

    return ExemplarMethod(model, size, paper)


_CHECKPOINT_HINT = "Export this checkpoint with `frontalize-export`."
_FFWM_HINTS = {
    ".npz": "An exemplar database needs the method 'exemplar'.",
    ".pt": _CHECKPOINT_HINT,
    ".pth": _CHECKPOINT_HINT,
}
_EXEMPLAR_HINTS = {".onnx": "An ONNX model needs the method 'ffwm'."}
METHODS = {
    "ffwm": MethodSpec(load_ffwm_method, _FFWM_HINTS),
    "exemplar": MethodSpec(partial(_load_exemplar_method, paper=False), _EXEMPLAR_HINTS),
    "exemplar-paper": MethodSpec(partial(_load_exemplar_method, paper=True), _EXEMPLAR_HINTS),
}


def load_method(name: str, model: Path | None, backend: str, threads: int | None, size: int) -> Method:
    spec = METHODS[name]
    try:
        return spec.load(model, backend, threads, size)
    except Error as error:
        if model and model.is_file() and (hint := spec.hints_by_suffix.get(model.suffix.lower())):
            raise Error(f"{model} is not a model for the method {name!r}. {hint}") from error
        raise
