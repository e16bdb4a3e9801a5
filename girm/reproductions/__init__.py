"""Published results, as protocols for the ordinary runner and the cells that their runs must give."""

from dataclasses import dataclass
from pathlib import Path

from study.errors import InputError, expected_one_of


@dataclass(frozen=True)
class Recipe:
    name: str
    about: str
    has_reduced_form: bool = True
    has_one_seed_form: bool = False

    @property
    def protocol(self) -> Path:
        """`girm reproduce` runs its profile `published`, `reduced` or `one-seed`."""
        return Path(__file__).with_name(f"{self.name}.yaml")


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "mri-analytic",
            "Huh and Baidya 2022, Appendix A and Theorem 5.1. Needs no data.",
            has_reduced_form=False,
        ),
        Recipe("irm-cmnist", "Arjovsky et al. 2019, table 1, and V-REx at the same settings."),
        Recipe(
            "mri-shape-texture",
            "Huh and Baidya 2022, table 2: Shape-Texture. Needs no data.",
            has_one_seed_form=True,
        ),
        Recipe("mri-cmnist", "Huh and Baidya 2022, table 2: CMNISTa and CMNISTb.", has_one_seed_form=True),
        Recipe(
            "linear-unit-tests", "Aubin et al. 2021, table 1, and searches for A1 and MRI. Needs no data."
        ),
    )
}


def find(name: str) -> Recipe:
    if name.casefold() not in RECIPES:
        raise InputError(f"no recipe '{name}': {expected_one_of(name, RECIPES)}")
    return RECIPES[name.casefold()]
