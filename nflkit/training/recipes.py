"""From the flags that a user gave to a recipe."""

from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.recipe import Recipe, flag, is_used, make_recipe
from nflkit.storage.run import is_finished, read_record
from nflkit.terminal import log
from nflkit.training.run_folder import saved_record


def recipe_of(given: dict[str, Any], resumed: str | Path | None = None, default_method: str | None = None) -> Recipe:
    """Without --method, the run in the folder `resumed` gives it, or the one of --from."""
    saved = saved_record(Path(resumed)) if resumed else None
    given = {name: value for name, value in given.items() if value is not None}
    if saved:
        default_method = saved.recipe.method
    elif "start" in given:
        start = Path(given["start"])
        default_method = read_record(start).recipe.method if is_finished(start) else "finetune"
    method = given.pop("method", default_method)
    if not method:
        raise UserError("give a --method, such as finetune")
    if method == "dfr" and "start" in given:
        raise UserError("dfr has no second stage: give --from a run of another method")
    if method == "dfr" and saved:
        given.setdefault("run", saved.recipe.weighting.run)
    recipe = make_recipe(method, **given)
    if unused := [flag(name) for name in given if not is_used(name, method)]:
        log.warning(f"--method {method} makes no use of {', '.join(unused)}")
    return recipe
