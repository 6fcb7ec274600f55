"""What the self-contained pages share. They run no script and load nothing."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
from PIL import Image

from emsl_dist.errors import counted
from emsl_dist.version import __version__

_THUMBNAIL = (160, 160)
_LONGEST_TEXT = 300

FindImages = Callable[[Sequence[str]], Mapping[str, Image.Image]]
FindTexts = Callable[[Sequence[str]], Mapping[str, str]]


def render_page(template: str, **values: Any) -> str:
    """Return the HTML of a template, which is named by its path within `checking`."""
    loader = jinja2.PackageLoader("emsl_dist.checking", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(version=__version__, counted=counted, **values)


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def excerpts(find_texts: FindTexts | None, ids: Sequence[str]) -> dict[str, str]:
    """Return the beginning of each sample's text."""
    texts = find_texts(ids) if find_texts and ids else {}
    return {
        name: text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT)
        for name, text in texts.items()
    }


def thumbnail(image: Image.Image | None) -> str | None:
    """Return a small copy of a picture as a data URL."""
    if image is None:
        return None
    small, encoded = image.copy(), io.BytesIO()
    small.thumbnail(_THUMBNAIL)
    small.save(encoded, "JPEG", quality=88)
    return data_url("image/jpeg", encoded.getvalue())
