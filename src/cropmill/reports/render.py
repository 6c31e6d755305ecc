"""Filling the pages in templates/. Everything put into them is escaped."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL import Image

from cropmill.console import percent
from cropmill.files import write_text

LOSSLESS_UP_TO = 48  # pixels; larger pictures are photos, unless they have a palette


def data_uri(image: Image.Image) -> str:
    kind = "png" if max(image.size) <= LOSSLESS_UP_TO or image.mode == "P" else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


@cache
def _environment() -> Environment:
    loader = PackageLoader("cropmill.reports")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"data_uri": data_uri, "percent": percent}
    return environment


def template(name: str) -> Template:
    return _environment().get_template(name)


def write_page(path: Path, name: str, **values: Any) -> None:
    write_text(path, template(name).render(values))
