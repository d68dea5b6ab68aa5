"""What the displays have in common."""

from abc import ABC, abstractmethod
from typing import Any, Self

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#666666"


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError("Pictures need matplotlib. Install the `plot` extra.") from error


class Display(ABC):
    ax_: Any
    figure_: Any

    def plot(self, ax: Any = None) -> Self:
        """Draw, and set `ax_` and `figure_`. No rows are read.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new pyplot figure.

        Returns
        -------
        self
            This display.
        """
        if ax is None:
            require_matplotlib()
            from matplotlib import pyplot

            ax = pyplot.figure(figsize=self._inches(), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
        self._draw(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _inches(self) -> tuple[float, float]:
        return 7.0, 4.4

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def grid_and_legend(ax: Any) -> None:
    """Add a grid, and a legend above the axes, since no corner inside is always free."""
    ax.grid(axis="y", alpha=0.3)
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        borderaxespad=0.2,
    )


def bars(ax: Any, names: list[str], lengths: Any, notes: list[str], colours: Any = BLUE) -> None:
    """Draw bars from the top down, each with its note at its end."""
    drawn = ax.barh(range(len(names)), lengths, color=colours, height=0.7)
    ax.bar_label(drawn, notes, padding=3, fontsize="small")
    # The names may be users' labels, in which `$` starts no formula.
    ax.set_yticks(range(len(names)), names, parse_math=False, usetex=False, fontsize="small")
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.margins(x=0.25)
