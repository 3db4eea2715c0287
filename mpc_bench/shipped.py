"""What an installed package carries within it: configs, leaderboard entries and the pretrained run."""

from pathlib import Path

from mpc_bench.errors import unknown

_PACKAGE = Path(__file__).parent
PRETRAINED_RUN = _PACKAGE / "pretrained"


def shipped_folder(name: str) -> Path:
    installed = _PACKAGE / "shipped_files" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def find_config(given: str | Path, folder: str) -> Path:
    """The user's own file, or else the shipped one named like `duinnet/G` or `baselines/duinnet/G.toml`."""
    if Path(given).is_file():
        return Path(given)
    root = shipped_folder(folder)
    configs = {path.relative_to(root).as_posix().removesuffix(".toml"): path for path in root.rglob("*.toml")}
    name = Path(given).as_posix().removeprefix(f"{folder}/").removesuffix(".toml")
    if name not in configs:
        raise unknown("config or file", str(given), configs)
    return configs[name]
