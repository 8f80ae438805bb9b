"""The JavaScript that the page embeds, and the content security policy that allows only it."""

import base64
import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

BOKEH_BUNDLES = ("bokeh.min.js", "bokeh-api.min.js")  # without widgets, tables, WebGL and MathJax


@cache
def read_scripts() -> tuple[str, ...]:
    """Return BokehJS, from the installed `bokeh` package, and the page's own script."""
    spec = find_spec("bokeh")  # an import would take longer than rendering the page
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("The report needs the package bokeh; run `pip install bokeh`.", name="bokeh")
    bundle_directory = Path(spec.origin).parent / "server" / "static" / "js"
    paths = [*(bundle_directory / name for name in BOKEH_BUNDLES), Path(__file__).parent / "templates" / "page.js"]
    return tuple(path.read_text("utf-8") for path in paths)


@cache
def build_security_policy() -> str:
    """Return a Content-Security-Policy that blocks all requests, and all scripts other than `read_scripts()`."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in read_scripts())
    script_sources = " ".join(f"'sha256-{digest}'" for digest in digests)
    return f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src {script_sources}"
