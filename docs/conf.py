"""Sphinx's settings for `make docs`."""

import mpc_bench

project = "mpc-bench"
release = mpc_bench.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

myst_heading_anchors = 4  # GitHub's own, so that one link works in both places
highlight_language = "none"
smartquotes = False  # which would turn an option's two hyphens into a dash
default_role = "literal"  # docstrings put code in single backticks

add_module_names = False
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_custom_sections = [
    (name, "params_style") for name in ("Parts", "Fields", "Scores", "Data", "Model", "Training and inference")
]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False


def examples_as_code(app, context, lines):
    """sphinx-click gives a command's examples as lines of prose, in which `*` would start an emphasis."""
    for number, line in enumerate(lines):
        if line.startswith("| Example"):
            lines[number:] = [f"{line[2:]}:", "", *(text.removeprefix("|") for text in lines[number + 1 :])]
            break


def keep_backslashes(app, context, lines):
    lines[:] = [line.replace("\\", "\\\\") for line in lines]


def setup(app):
    app.connect("sphinx-click-process-options", keep_backslashes)
    app.connect("sphinx-click-process-description", examples_as_code)
