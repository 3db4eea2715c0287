"""Pages in one file each, with nothing to fetch. Jinja escapes every value."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from mpc_bench.reports import terms


def render_page(package: str, template: str, **values: Any) -> str:
    """A template of `package`, which may use the shared ones of `mpc_bench.reports`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("mpc_bench.reports")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= values | {"terms": terms}  # so that imported macros see them too
    return environment.get_template(template).render()
