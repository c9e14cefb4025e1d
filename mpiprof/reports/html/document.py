"""Fill in the template of a page, which needs no network. Only the charts need its scripts."""

import base64
import contextlib
import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mpiprof.errors import MpiprofError
from mpiprof.reports.figures import percent, size_text
from mpiprof.reports.functions import function_label, source_of
from mpiprof.reports.kernel_answer import share_of_roof, slowest_of_each
from mpiprof.results.code import code_text
from mpiprof.results.json_form import JsonObject
from mpiprof.wording import duration, full_label, rank_list, shortened

# By this tag, an earlier export is told from a user's own file.
MARK = '<meta name="generator" content="mpiprof">'
_FOLDER = Path(__file__).with_name("page")
_EMBEDDED = (".css", ".js")
_SPACE_BEFORE_TIME_UNIT = re.compile(r"(?<=\d) (?=[mu]?s\b)")
_LONG_NAME = re.compile(r"(\S{25,})")
# A long name is best wrapped after a scope, a folder or an argument, then after an underscore, and else anywhere.
_NAME_PART = re.compile(r".{1,40}?(?:::|[/<,]|$)|.{1,60}?(?:::|[/<,_]|$)|.{60}")


def find_plotly() -> Path:
    """Return the path of Plotly's JavaScript. The page needs nothing else of Plotly, so it is not imported."""
    spec = importlib.util.find_spec("plotly")
    if spec and spec.origin:
        script = Path(spec.origin).parent / "package_data/plotly.min.js"
        if script.is_file():
            return script
    raise MpiprofError("The HTML report needs Plotly: pip install plotly")


def render(template: str, title: str, data: JsonObject, **values: Any) -> bytes:
    """Fill in the template of a page. `data` is what its scripts draw, and without any the page lacks Plotly."""
    files = {path.name: path.read_text(encoding="utf-8") for path in _FOLDER.iterdir() if path.suffix in _EMBEDDED}
    page = (
        _environment()
        .get_template(template)
        .render(
            title=title,
            data=data,
            mark=MARK,
            data_json=_json_for_script(data),
            plotly=find_plotly().read_text(encoding="utf-8") if data else "",
            files=files,
            **values,
        )
    )
    return page.lstrip().encode(errors="replace")  # file names need not be UTF-8


def _environment() -> jinja2.Environment:
    """Return the Jinja environment, with the filters that the templates use."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        bytecode_cache=_template_cache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "duration": lambda seconds: "-" if seconds is None else _with_units(duration(seconds)),
        "percent": lambda share: "-" if share is None else percent(share),
        "with_units": _with_units,
        "ranks": rank_list,
        "size": size_text,
        "shortened": shortened,
        "function_label": function_label,
        "full_label": full_label,
        "source": source_of,
        "slowest_of_each": slowest_of_each,
        "share_of_roof": share_of_roof,
        "code_text": code_text,
        "breakable": _breakable,
    }
    return environment


def _with_units(text: str) -> str:
    """Keep each time on one line with its unit."""
    return _SPACE_BEFORE_TIME_UNIT.sub("\N{NO-BREAK SPACE}", text)


def _breakable(text: str) -> Markup:
    """Return a text as HTML in which a narrow window can wrap long names between their words."""
    html = Markup()
    for piece in _LONG_NAME.split(text):
        html += Markup("<wbr>").join(_NAME_PART.findall(piece)) if _LONG_NAME.fullmatch(piece) else piece
    return html


def _template_cache() -> jinja2.BytecodeCache | None:
    """Return a cache for compiled templates, if one can be written. Compiling is most of a small page's cost."""
    folder = Path(__file__).with_name("__pycache__")
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
    return jinja2.FileSystemBytecodeCache(os.fspath(folder)) if os.access(folder, os.W_OK) else None


def _json_for_script(data: JsonObject) -> str:
    """Return JSON that is safe inside a script element. It holds no '<', so no name can end the element."""
    text = json.dumps(data, default=_packed_array, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def _packed_array(values: Any) -> dict[str, str]:
    """Return a NumPy array as its type and its bytes, from which the page's script makes a typed array."""
    little_endian = values.astype(values.dtype.newbyteorder("<"))
    return {"dtype": values.dtype.name, "base64": base64.b64encode(little_endian.tobytes()).decode()}
