"""Draw what `rl_step.py --json` prints, from standard input, as SVG."""

import json
import sys
from collections.abc import Iterator
from typing import Any

PARTS = {"sampling_s": ("coadapt, sampling", "#56b4e9"), "training_s": ("coadapt, training", "#0072b2")}
PEER = ("TRL", "#999999")
LEFT, WIDTH, ROW = 90, 440, 56


def shapes(workloads: dict[str, Any]) -> Iterator[str]:
    scale = WIDTH / max(result["trl"]["seconds"] for result in workloads.values())
    for column, (label, colour) in enumerate([*PARTS.values(), PEER]):
        x = LEFT + 160 * column
        yield f'<rect x="{x}" y="10" width="12" height="12" fill="{colour}"/>'
        yield f'<text x="{x + 18}" y="21">{label}</text>'
    for row, (name, result) in enumerate(workloads.items()):
        y = 40 + ROW * row
        yield f'<text x="{LEFT - 10}" y="{y + 24}" text-anchor="end">{name}</text>'
        ours = [(result["coadapt"][key], colour) for key, (_, colour) in PARTS.items()]
        for top, side, bars in ((y, "coadapt", ours), (y + 21, "trl", [(result["trl"]["seconds"], PEER[1])])):
            x = float(LEFT)
            for seconds, colour in bars:
                length = seconds * scale
                yield f'<rect x="{x:.1f}" y="{top}" width="{length:.1f}" height="18" fill="{colour}"/>'
                x += length
            yield f'<text x="{x + 6:.1f}" y="{top + 14}">{result[side]["seconds"]:.1f} s</text>'


def main() -> None:
    workloads = json.load(sys.stdin)["workloads"]
    size = f'width="600" height="{40 + ROW * len(workloads)}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>', *shapes(workloads), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
