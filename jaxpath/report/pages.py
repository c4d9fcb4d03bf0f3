"""What our HTML pages share. Each is one file that needs no network."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxpath.atomic import write_text

LARGEST_SIDE = 256


def write_page(path: Path, template: str, **context: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxpath.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    write_text(path, templates.get_template(template).render(**context))


def holds_no_other(path: Path, kind: str) -> bool:
    """Whether `path` is free, or holds an earlier page of this kind."""
    mark = f'<meta name="generator" content="jaxpath {kind}">'.encode()
    return not path.exists() or (path.is_file() and mark in path.read_bytes())


def tile_url(pixels: UInt8[np.ndarray, "h w channels"]) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=90, subsampling=0 if image.width <= 128 else 2)
    return data_url(encoded.getvalue(), "jpeg")


def data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
