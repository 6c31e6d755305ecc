"""A labelled contact sheet."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

CELL, GAP, LABEL_WIDTH, LINE = 128, 4, 104, 17


class Section(NamedTuple):
    title: str
    rows: Sequence[tuple[str, Sequence[Image.Image]]]


def contact_sheet(columns: Sequence[str], sections: Sequence[Section]) -> Image.Image:
    pitch, font = CELL + GAP, ImageFont.load_default(13)
    width = LABEL_WIDTH + pitch * len(columns) + GAP
    titles = [textwrap.wrap(section.title, width // 7) for section in sections]
    height = (
        LINE
        + 2 * GAP
        + sum(LINE * len(title) + 2 * GAP + pitch * len(s.rows) for title, s in zip(titles, sections, strict=True))
    )
    sheet = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(sheet)
    for number, name in enumerate(columns):
        draw.text((LABEL_WIDTH + pitch * number + CELL / 2, GAP), name, "dimgray", font, "ma")
    top = LINE + GAP
    for title, section in zip(titles, sections, strict=True):
        for line in title:
            draw.text((GAP, top + GAP), line, "black", font)
            top += LINE
        top += 2 * GAP
        for label, pictures in section.rows:
            draw.multiline_text((GAP, top + CELL / 2), textwrap.fill(label, 13, max_lines=6), "dimgray", font, "lm")
            for number, picture in enumerate(pictures):
                keeps_pixels = max(picture.size) < CELL
                fitted = ImageOps.contain(
                    picture, (CELL, CELL), Image.Resampling.NEAREST if keeps_pixels else Image.Resampling.BICUBIC
                )
                sheet.paste(
                    fitted,
                    (LABEL_WIDTH + pitch * number + (CELL - fitted.width) // 2, top + (CELL - fitted.height) // 2),
                )
            top += pitch
    return sheet
