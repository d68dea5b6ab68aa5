"""Builds the manual as a site. What only Sphinx needs is added here, so pages stay plain."""

import re

from sklearn_xgbgpu import __version__

project, release = "sklearn_xgbgpu", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
default_role = "literal"
smartquotes = False  # docstrings quote strings that readers copy
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False


def _adapt_page(app, name, source):
    # A site cannot link to a folder of the repository.
    source[0] = source[0].replace("](../examples)", "](examples.rst)")
    if name == "index":
        pages = "\n".join(re.findall(r"\]\(([\w-]+)\.(?:md|rst)\)", source[0]))
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{pages}\n```\n"
    if name == "examples":
        for path in sorted(app.srcdir.parent.glob("examples/*.py")):
            source[0] += f"\n{path.name}\n{'-' * len(path.name)}\n\n"
            source[0] += f".. literalinclude:: ../examples/{path.name}\n"


def _skip_member(app, what, name, member, skip, options):
    """scikit-learn documents its own methods, and a backend's are not for users."""
    is_foreign = str(getattr(member, "__module__", "")).startswith("sklearn.")
    return skip or is_foreign or name in ("connect", "is_running")


def setup(app):
    app.connect("source-read", _adapt_page)
    app.connect("autodoc-skip-member", _skip_member)
