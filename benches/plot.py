"""Draws docs/performance.svg from the first table in docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WORKLOADS = ["small", "agent", "translate", "paced"]
ROW, LEFT, BAR, PANEL = 20, 112, 230, 420
# Bars stop here, so that the Python peers leave room to tell the others apart.
LONGEST = 9


def panel(workload: str, costs: dict[str, float]) -> str:
    parts = [f'<text y="14" font-weight="bold">{workload}</text>']
    for nth, (name, cost) in enumerate(sorted(costs.items(), key=lambda item: item[1]), 1):
        ratio, y = cost / costs["rollway"], nth * ROW + 6
        width = BAR * min(ratio, LONGEST) / LONGEST
        colour = "#2f6fde" if name.startswith("rollway") else "#a9b0ba"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="14" fill="{colour}"/>',
            f'<text x="{LEFT + width + 6:.0f}" y="{y + 11}">{"… " * (ratio > LONGEST)}'
            f"{ratio:.1f}×</text>",
        ]
    return "".join(parts)


def main() -> None:
    table = (DOCS / "performance.md").read_text().split("\n\n|", 1)[1].split("\n\n")[0]
    head, _, *rows = (
        [cell.strip(" `*") for cell in line.strip("|").split("|")] for line in table.splitlines()
    )
    panels = []
    for nth, workload in enumerate(WORKLOADS):
        cells = {row[0]: row[head.index(workload)].replace(",", "") for row in rows}
        costs = {name: float(cell) for name, cell in cells.items() if cell}
        place = f"translate({16 + nth % 2 * PANEL} {44 + nth // 2 * 11 * ROW})"
        panels.append(f'<g transform="{place}">{panel(workload, costs)}</g>')
    (DOCS / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * PANEL + 16} {22 * ROW + 10}" '
        'font-family="sans-serif" font-size="12" fill="#1d232b">\n'
        '<rect width="100%" height="100%" fill="white"/>\n'
        '<text x="16" y="24" font-size="14">CPU per call, as a multiple of rollway\'s. '
        "Only rollway and rllm record.</text>\n" + "\n".join(panels) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
