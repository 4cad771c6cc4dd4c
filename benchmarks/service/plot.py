"""Draw the results of `banking.py` side by side, as SVG.

python -m benchmarks.service.plot 0.json 1.json > docs/service.svg
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LINES = {
    "all": ("All requests", "#000000"),
    "old": ("Old intents", "#0072b2"),
    "new": ("New intents", "#d55e00"),
}
LEFT, TOP, WIDTH, HEIGHT, GAP = 50, 60, 300, 220, 60


def panel(result: dict[str, Any], left: int) -> Iterator[str]:
    points, title = result["points"], f"Seed {result['seed']}"
    last, batch = points[-1]["requests"], points[0]["requests"]

    def x(requests: float) -> float:
        return round(left + WIDTH * requests / last, 1)

    def y(share: float) -> float:
        return round(TOP + HEIGHT * (1 - share), 1)

    yield f'<text x="{left}" y="{TOP - 10}" font-weight="bold">{title}</text>'
    for percent in range(0, 101, 25):
        yield f'<path d="M{left} {y(percent / 100)}h{WIDTH}" stroke="#dddddd"/>'
        yield f'<text x="{left - 6}" y="{y(percent / 100) + 4}" text-anchor="end">{percent}%</text>'
    for requests in (0, last // 2, last):
        yield f'<text x="{x(requests)}" y="{y(0) + 18}" text-anchor="middle">{requests:,}</text>'
    yield f'<text x="{x(last / 2)}" y="{y(0) + 36}" text-anchor="middle">Requests served</text>'
    yield f'<path d="M{x(last / 2)} {TOP}v{HEIGHT}" stroke="#999999" stroke-dasharray="4"/>'
    yield f'<text x="{x(last / 2) + 6}" y="{TOP + 16}" fill="#555555">New intents arrive</text>'
    for key, (_, colour) in reversed(LINES.items()):
        places = [(x(point["requests"] - batch / 2), y(point[key])) for point in points if key in point]
        line = " ".join(f"{across},{down}" for across, down in places)
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"/>' for across, down in places)


def main() -> None:
    results = [json.loads(Path(name).read_text(encoding="utf-8")) for name in sys.argv[1:]]
    size = f'width="{LEFT + (WIDTH + GAP) * len(results) - 30}" height="{TOP + HEIGHT + 46}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>')
    for column, (label, colour) in enumerate(LINES.values()):
        print(f'<rect x="{LEFT + 120 * column}" y="10" width="12" height="12" fill="{colour}"/>')
        print(f'<text x="{LEFT + 120 * column + 18}" y="21">{label}</text>')
    for column, result in enumerate(results):
        print(*panel(result, LEFT + (WIDTH + GAP) * column), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
