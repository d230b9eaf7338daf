"""Draws a terminal's text as an SVG."""

from html import escape

CHARACTER_WIDTH, LINE_HEIGHT, MARGIN = 8.5, 20, 16
COMMAND, ALARM, PLAIN = "#90cdf4", "#f6ad55", "#e2e8f0"
ALARMING = ("No space left", "Evicted")


def draw(lines, path):
    width = round(CHARACTER_WIDTH * max(map(len, lines))) + 2 * MARGIN
    height = LINE_HEIGHT * len(lines) + 2 * MARGIN
    texts = (
        f'<text x="{MARGIN}" y="{MARGIN + LINE_HEIGHT * number - 5}" fill="{_colour(line)}" xml:space="preserve">'
        f"{escape(line)}</text>"
        for number, line in enumerate(lines, 1)
    )
    size = f'width="{width}" height="{height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}" font-family="monospace" '
        'font-size="14">',
        f'<rect {size} rx="6" fill="#1a202c"/>',
        *texts,
        "</svg>\n",
    ]
    path.write_text("\n".join(parts))


def _colour(line):
    if line.startswith(("$", " ")):
        return COMMAND
    return ALARM if any(word in line for word in ALARMING) else PLAIN
