"""The plots themselves. Margins are set by hand, as matplotlib's automatic layout draws everything twice."""

import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

History = list[dict[str, float]]
_STYLE = {
    "text.parse_math": False,  # a label such as $x^$ is the user's text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
# Matplotlib's own font has no Chinese, Japanese or Korean. These are the usual ones of Linux, macOS and Windows.
_CJK_FONTS = re.compile(
    r"Noto Sans (CJK )?(SC|TC|JP|KR)|Source Han Sans.*|WenQuanYi .*|Droid Sans Fallback|IPA(ex|P)?Gothic|NanumGothic"
    r"|PingFang SC|Hiragino Sans( GB)?|Apple SD Gothic Neo|Arial Unicode MS|Microsoft YaHei|Yu Gothic|Malgun Gothic"
)
_LABELLED_CLASSES = 50
_NUMBERED_CLASSES = 16
_MAX_CURVE_PANELS = 12


def render(figure: str, *arguments: Any, **options: Any) -> bytes:
    """Return as a PNG what the function named `figure` draws."""
    return render_figure(lambda: _FIGURES[figure](*arguments, **options))


def render_figure(draw: Callable[[], Figure]) -> bytes:
    png = io.BytesIO()
    fallbacks = sorted({font.name for font in font_manager.fontManager.ttflist if _CJK_FONTS.fullmatch(font.name)})
    with matplotlib.rc_context(_STYLE | {"font.family": ["DejaVu Sans", *fallbacks]}):  # type: ignore[arg-type]
        draw().savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return png.getvalue()


def learning_curves(history: History, steps_per_epoch: int) -> Figure:
    """Draw the loss, the accuracy or the error, and each further metric that the network reports."""
    columns = dict.fromkeys(name.removeprefix("val_") for row in history for name in row)
    names = [name for name in columns if name not in ("step", "epoch", "objective", "learning_rate")][
        :_MAX_CURVE_PANELS
    ]
    row_count = math.ceil(len(names) / 2)
    figure = Figure((9, 3.6 * row_count))
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.14 / row_count, "top": 1 - 0.1 / row_count, "hspace": 0.35}
    panels = figure.subplots(row_count, 2, gridspec_kw=margins).ravel()
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    in_epochs = history[-1]["step"] >= 2 * steps_per_epoch
    for axes, name in zip(panels, names, strict=False):
        for key, label in ((name, "training"), (f"val_{name}", "validation")):
            _plot_curve(axes, history, key, steps_per_epoch if in_epochs else 1, label=label)
        _finish_curves(axes, name, "epoch" if in_epochs else "step")
    panels[0].legend(loc="upper right")
    return figure


def several_runs(curves: list[tuple[str, History]], count: int) -> Figure:
    """Draw each run in a colour: its validation figures solid, and its training figures dashed."""
    figure = Figure((10, 4.2 + 0.2 * len(curves)), layout="constrained")
    histories = [history for _, history in curves if history]
    epochs = [history[-1]["epoch"] for history in histories]
    in_epochs = 1 < min(epochs) >= max(epochs) / 10
    for axes, name in zip(figure.subplots(1, 2), ("loss", _choose_metric(histories)), strict=True):
        for index, (_, history) in enumerate(curves):
            unit = _infer_steps_per_epoch(history) if in_epochs and history else 1
            _plot_curve(axes, history, name, unit, color=f"C{index}", linestyle="--", linewidth=1, marker="")
            _plot_curve(axes, history, f"val_{name}", unit, color=f"C{index}")
        _finish_curves(axes, name, "epoch" if in_epochs else "step")
    keys = [Line2D([], [], color=f"C{index}") for index in range(len(curves))]
    figure.legend(keys, [truncate_text(label, 130) for label, _ in curves], loc="outside lower left")
    which = f"The latest {len(curves)} of {count} runs: v" if count > len(curves) else "V"
    figure.suptitle(f"{which}alidation is solid, and training dashed")
    return figure


def training_examples(images: np.ndarray, captions: Sequence[str], augmented: bool) -> Figure:
    title = "Training examples, as augmented" if augmented else "Training examples"
    return sheet(list(images.clip(0, 1)), [truncate_text(caption) for caption in captions], title, columns=10, gap=0.15)


def first_layer(kernels: np.ndarray, count: int, kind: str, classes: Sequence[str] | None) -> Figure:
    """Draw (outputs, height, width, channels), each on a scale of its own. Grey images get red for + and blue for -."""
    reach = np.abs(kernels).max(axis=(1, 2, 3), keepdims=True)
    intensities = 0.5 + kernels / (2 * np.maximum(reach, 1e-30))
    is_grey = kernels.shape[3] == 1
    images = matplotlib.colormaps["RdBu_r"](intensities[..., 0])[..., :3] if is_grey else intensities
    which = f"{len(kernels)} of the {count}" if count > len(kernels) else "each"
    noun = kind if count == len(kernels) else {"class": "classes"}.get(kind, f"{kind}s")
    key = "red is +, blue is -" if is_grey else "grey is zero"
    if kind != "filter":
        key += "; faded where images agree"
    captions = [truncate_text(name) for name in classes[: len(kernels)]] if classes else [""] * len(kernels)
    columns = 10 if classes else 8
    return sheet(list(images), captions, f"First-layer weights of {which} {noun}: {key}", columns, gap=0.15)


def _choose_metric(histories: list[History]) -> str:
    names = {name for history in histories for name in history[0]}
    return "mae" if "mae" in names and "accuracy" not in names else "accuracy"


def _infer_steps_per_epoch(history: History) -> float:
    """No row is later than the end of its epoch, and most runs have a row at such an end."""
    return max(row["step"] / row["epoch"] for row in history)


def _plot_curve(axes: Axes, history: History, key: str, steps_per_unit: float, **style: Any) -> None:
    rows = [row for row in history if key in row]
    style = {"marker": "o" if len(rows) <= 30 else "", "markersize": 4} | style
    axes.plot([row["step"] / steps_per_unit for row in rows], [row[key] for row in rows], **style)


def _finish_curves(axes: Axes, name: str, unit: str) -> None:
    axes.set(xlabel=unit, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=(1, 2, 5, 10)))
    axes.set_title({"mae": "mean absolute error"}.get(name, name), y=1.0)
    values = np.concatenate([line.get_ydata() for line in axes.lines])
    if name == "loss" and len(values) and 0 < 10 * values.min() < values.max():
        use_log_scale(axes, "y")


def confusion_matrix(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    count, labels = len(classes), [truncate_text(name) for name in classes]
    margin = 0.1 + 0.012 * (max(map(len, labels)) if count <= _LABELLED_CLASSES else 3)
    figure = Figure((6, 6) if count <= 25 else (9, 9))
    axes = figure.add_axes((margin, margin, 0.94 - margin, 0.94 - margin))
    intensity = np.log1p(matrix)  # so that a few mistakes show beside a thousand right answers
    axes.imshow(intensity, cmap="Blues", vmin=0, interpolation="nearest")
    axes.set(xlabel="answer", ylabel="true class")
    axes.set_title(f"Test split: {matrix.trace():,} of {matrix.sum():,} right", y=1.0)
    if count <= _LABELLED_CLASSES:
        axes.set_xticks(range(count), labels, rotation=90 if max(map(len, labels)) > 2 else 0)
        axes.set_yticks(range(count), labels)
    if count <= _NUMBERED_CLASSES:
        for row, column in np.argwhere(matrix):
            colour = "white" if intensity[row, column] > 0.6 * intensity.max() else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour)
    return figure


def worst_mistakes(
    images: np.ndarray, targets: Sequence[str], predicted: Sequence[str], probabilities: np.ndarray
) -> Figure:
    captions = [
        f"is {truncate_text(target)}\nread {truncate_text(prediction)}, {probability:.0%}"
        for target, prediction, probability in zip(targets, predicted, probabilities, strict=True)
    ]
    title = "The test split's worst mistakes" if captions else "No mistakes on the test split"
    return sheet(list(images), captions, title, columns=6)


def sheet(
    images: Sequence[np.ndarray],
    captions: Sequence[str],
    title: str,
    columns: int,
    gap: float = 0.7,
    inches: float = 0.9,
) -> Figure:
    """Lay out pictures with captions, all in one pair of axes, which is ten times quicker than a pair for each."""
    rows = max(math.ceil(len(images) / columns), 1)
    aspect = images[0].shape[1] / images[0].shape[0] if images else 1.0
    width, height = inches * min(aspect, 2), inches * min(aspect, 2) / max(aspect, 0.5)  # of a picture, in inches
    cell_width, cell_height = (
        width + gap,
        height + 0.15 + 0.15 * max(len(text.splitlines()) for text in ("", *captions)),
    )
    figure = Figure((columns * cell_width, rows * cell_height + 0.45))
    axes = figure.add_axes((0, 0, 1, 1))
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        centre, top = (index % columns + 0.5) * cell_width, index // columns * cell_height
        extent = (centre - width / 2, centre + width / 2, top + height, top)
        axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)), extent=extent, interpolation="nearest")
        axes.text(centre, top + height + 0.04, _replace_surrogates(caption), ha="center", va="top", size=8)
    axes.text(columns * cell_width / 2, -0.2, title, ha="center", va="center", size=11)
    axes.set(xlim=(0, columns * cell_width), ylim=(rows * cell_height, -0.45))
    axes.set_axis_off()
    return figure


def fitted_curve(points: tuple[np.ndarray, ...], curve: tuple[np.ndarray, ...], feature: str, target: str) -> Figure:
    figure = Figure((6, 4.5))
    axes = figure.subplots()
    axes.scatter(points[0], points[1], s=8, alpha=0.6, label="training points")
    axes.plot(*curve, color="C3", linewidth=2, label="the network")
    axes.set(xlabel=truncate_text(feature, 60), ylabel=truncate_text(target, 40), title="The fitted curve")
    axes.legend(frameon=True)
    return figure


def predictions(targets: np.ndarray, predicted: np.ndarray, target: str) -> Figure:
    figure = Figure((5.5, 5))
    axes = figure.subplots(gridspec_kw={"left": 0.16})
    axes.scatter(targets, predicted, s=10, alpha=0.5)
    axes.axline((float(targets[0]), float(targets[0])), slope=1, color="C3", label="a perfect answer")
    axes.set(xlabel="true value", ylabel="answer", title=f"Test split: {truncate_text(target, 40)}")
    axes.legend()
    return figure


def use_log_scale(axes: Axes, side: str) -> None:
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(FormatStrFormatter("%g"))  # the stock labels are mathematics, which is switched off
    axis.set_minor_formatter(NullFormatter())


def _replace_surrogates(text: str) -> str:
    """A file name that is not UTF-8 has these, and no font can draw them."""
    return text.encode(errors="replace").decode()


def truncate_text(text: str, max_length: int = 16) -> str:
    text = " ".join(_replace_surrogates(str(text)).split())
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


_FIGURES: dict[str, Callable[..., Figure]] = {
    function.__name__: function
    for function in (
        *(learning_curves, several_runs, training_examples, first_layer, confusion_matrix),
        *(worst_mistakes, sheet, fitted_curve, predictions),
    )
}
