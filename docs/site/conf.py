"""Settings of the manual's site. `make docs` builds it."""

from emsl_dist import __version__

project = "emsl_dist"
release = __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]

# The repository's root is the source, so that a link works both there and on the site.
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "deploy/**", "benchmarks/results/*"]
myst_heading_anchors = 3
highlight_language = "text"
default_role = "literal"  # docstrings put names in single backticks

autodoc_mock_imports = ["safetensors", "torch"]  # so that the site builds without the extras
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"emsl_dist {release}"
html_show_copyright = html_copy_source = False


def _without_contents_entry(app, name, source):
    """Pages link to the benchmarks' results, which have no title and no place in the contents."""
    if name.startswith("benchmarks/"):
        source[0] = f"---\norphan: true\n---\n# {name.rpartition('/')[2]}\n\n{source[0]}"


def setup(app):
    app.connect("source-read", _without_contents_entry)
