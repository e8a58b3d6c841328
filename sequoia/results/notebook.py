"""Tables and figures as a notebook shows them."""

import base64
import io
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import figure, rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from rich.table import Table

from sequoia.core.errors import printable

# The classes keep MathJax off a name with a dollar sign.
_TEMPLATE = """<div class="tex2jax_ignore mathjax_ignore">
{% if title %}<p><strong>{{ title }}</strong></p>{% endif %}
{% for table in tables %}
<table><thead><tr>
{% for column in table.columns %}
<th style="text-align: {{ column.justify }}">{{ column.header }}</th>
{% endfor %}
</tr></thead><tbody>
{% for row in rows_of(table) %}
<tr>
{% for cell in row %}
<td style="text-align: {{ table.columns[loop.index0].justify }}">{{ cell }}</td>
{% endfor %}
</tr>
{% endfor %}
</tbody></table>
{% endfor %}
{% for note in notes %}<p><small>{{ note }}</small></p>{% endfor %}
{% for name, width, png in images %}
<img alt="{{ name }}" width="{{ width }}" style="vertical-align: top; max-width: 100%"
 src="data:image/png;base64,{{ png }}">
{% endfor %}
</div>"""
_PIXELS_IN_AN_INCH = 110
# Publishers refuse Type 3 fonts, which are the default.
PDF_STYLE: Any = {"pdf.fonttype": 42}


class Figure(figure.Figure):
    """A notebook shows matplotlib's own figures only once pyplot has been set up."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with rc_context(PDF_STYLE):
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png_of(self), {"width": _shown_width(self)}


def png_of(drawn: figure.Figure) -> bytes:
    """Return a figure as a PNG file's content, quickly."""
    file = io.BytesIO()
    image_of(drawn).save(file, "png", compress_level=1, dpi=(drawn.dpi,) * 2)
    return file.getvalue()


def image_of(drawn: figure.Figure) -> Image.Image:
    canvas = FigureCanvasAgg(drawn)
    canvas.draw()
    return Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("RGB")


def cell_html(
    title: str,
    tables: Iterable[Table] = (),
    notes: Iterable[str] = (),
    figures: dict[str, Any] | None = None,
) -> str:
    """Lay out a cell's output. Every text in it stays text."""
    images = [
        (name, _shown_width(each), base64.b64encode(png_of(each)).decode())
        for name, each in (figures or {}).items()
    ]
    return _template().render(title=title, tables=tables, notes=notes, images=images)


def _shown_width(drawn: figure.Figure) -> int:
    return min(round(_PIXELS_IN_AN_INCH * drawn.get_figwidth()), 760)


def _rows_of(table: Table) -> Iterable[tuple[Any, ...]]:
    return zip(*(column.cells for column in table.columns), strict=True)


@cache
def _template() -> Any:
    # A plain run imports this module for its plots alone.
    import jinja2

    environment = jinja2.Environment(autoescape=True, finalize=printable, trim_blocks=True)
    return environment.from_string(_TEMPLATE, {"rows_of": _rows_of})
