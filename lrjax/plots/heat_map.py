"""A table of shaded cells, with named rows and columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colorbar import Colorbar

_LETTER_WIDTH = 0.65  # over the font's size
_SMALLEST_FONT = 4.5


@dataclass(frozen=True)
class HeatMap:
    """The `values` that shade the cells and the `texts` in them, both of shape (rows, columns)."""

    values: np.ndarray
    texts: np.ndarray
    rows: list[str]
    columns: list[str]

    def axes(self, ax: "Axes | None") -> "Axes":
        """The given axes, or new ones with room for every name and text."""
        n_rows, n_columns = self.values.shape
        cell_width = max(0.06 + style.LETTER_INCHES * _longest(self.texts.ravel()), 0.24)
        width, height = max(n_columns * cell_width, 3), max(n_rows * 0.24, 3)
        names_below = _longest(self.columns) * style.LETTER_INCHES
        return style.axes(
            ax,
            width + 1.6 + _longest(self.rows) * style.LETTER_INCHES,
            height + 0.7 + (names_below if names_below > 0.9 * width / n_columns else 0),
        )

    def draw(self, ax: "Axes", bar_label: str, **shading: Any) -> "Colorbar":
        """Draw it on axes whose own labels are set, since those take room from the cells."""
        image = ax.imshow(self.values, aspect="auto", interpolation="nearest", **shading)
        bar = ax.figure.colorbar(image, ax=ax, label=bar_label, aspect=30, pad=0.02)
        ax.grid(False)
        ax.tick_params(length=0)
        ax.set_yticks(range(len(self.rows)), self.rows, parse_math=False, fontsize=9)
        width, _ = self._cell_size(ax)
        is_upright = (_longest(self.columns) + 0.6) * 9 * _LETTER_WIDTH > width
        look: dict[str, Any] = {"parse_math": False, "fontsize": 9, "rotation": 90 * is_upright}
        ax.set_xticks(range(len(self.columns)), self.columns, **look)
        width, height = self._cell_size(ax)
        ax.tick_params("x", labelsize=min(9, 0.85 * width))
        ax.tick_params("y", labelsize=min(9, 0.85 * height))
        letters = _longest(self.texts.ravel()) + 0.7
        size = min(10, 0.7 * height, width / letters / _LETTER_WIDTH)
        if size >= _SMALLEST_FONT:
            is_dark = image.to_rgba(self.values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
            look = {"ha": "center", "va": "center_baseline", "fontsize": size, "in_layout": False}
            for row, column in np.argwhere(self.texts != "").tolist():
                ink = "white" if is_dark[row, column] else "black"
                ax.text(column, row, self.texts[row, column], color=ink, **look)
        return bar

    def _cell_size(self, ax: "Axes") -> tuple[float, float]:
        """In points, once the figure has made room for what is drawn so far."""
        figure: Any = ax.get_figure(root=True)
        if (engine := figure.get_layout_engine()) is not None:
            engine.execute(figure)
        width, height = ax.bbox.size * 72 / figure.dpi
        return width / len(self.columns), height / len(self.rows)


def _longest(texts: Any) -> int:
    return max(map(len, texts))
