"""Draw docs/performance.svg from the tables in docs/performance.md that compare with PyTorch."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
ROW = r"^\| ([^|]+) \| [\d.,]+ \| [\d.,]+ \| ([\d.]+) \(([\d.]+) to ([\d.]+)\) \|$"


def main() -> None:
    rows = [row for row in re.findall(ROW, PAGE.read_text("utf-8"), re.MULTILINE) if "tinygrad" not in row[0]]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(7, 0.22 * len(rows) + 0.8), layout="constrained")
    for name, *numbers in reversed(rows):
        ratio, low, high = map(float, numbers)
        colour = "tab:blue" if ratio >= 1 else "tab:orange"
        axes.barh(
            name.replace("`", ""), ratio - 1, left=1, color=colour, xerr=[[ratio - low], [high - ratio]]
        )
    axes.set_xscale("log")
    axes.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["0.25", "0.5", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times as fast as PyTorch, with the quartiles")
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
