"""Puts the top-level `configs/` and `gin/` folders into the wheel. All else is in pyproject.toml."""

from setuptools import find_packages, setup

DATA = {"mbr_jax.configs": "configs", "mbr_jax.gin": "gin"}

setup(
    packages=[*find_packages(include=["mbr_jax", "mbr_jax.*"]), *DATA],
    package_dir=DATA,
    package_data={"mbr_jax": ["py.typed"], **{name: ["**/*.gin"] for name in DATA}},
)
