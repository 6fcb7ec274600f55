"""What the self-contained pages share. They run no script and load nothing."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
from PIL import Image

from emsl_dist.version import __version__

_THUMBNAIL = (160, 160)

FindImages = Callable[[Sequence[str]], Mapping[str, Image.Image]]


def render_page(template: str, **values: Any) -> str:
    """`template` is a path within `checking`."""
    loader = jinja2.PackageLoader("emsl_dist.checking", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(version=__version__, **values)


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(image: Image.Image | None) -> str | None:
    if image is None:
        return None
    small, encoded = image.copy(), io.BytesIO()
    small.thumbnail(_THUMBNAIL)
    small.save(encoded, "JPEG", quality=88)
    return data_url("image/jpeg", encoded.getvalue())
