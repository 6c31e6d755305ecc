"""Optional features, and how to get them."""

from importlib.util import find_spec

from cropmill.errors import UserError


def require(feature: str, extra: str, *modules: str) -> None:
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise UserError(
            f"{feature} needs {' and '.join(missing)}. Run `pip install {' '.join(missing)}`, "
            f'or in cropmill\'s folder, `pip install ".[{extra}]"`.'
        )
