"""Write PNG copies of a folder of images, with DRIFT's noise. The originals are only read.

The noise did not protect images in our tests: measure it on yours with evaluate_protection.
"""

import argparse
import sys
from collections.abc import Sequence

from ...errors import InputError
from ...progress import listening
from . import DEFAULT_EXTRACTOR, Drift, Extractor, Recipe, protect_folder


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("source", metavar="IN", help="a folder of images, without their masks")
    parser.add_argument("target", metavar="OUT", help="a new or empty folder")
    parser.add_argument("--extractor", default=DEFAULT_EXTRACTOR, help="a hub id or a folder")
    parser.add_argument("--levels", type=int, default=8, help="the most a value moves, of 255")
    parser.add_argument("--rounds", type=int, default=Recipe.rounds, help="turns of the learner")
    parser.add_argument("--steps", type=int, default=Recipe.steps, help="pixel steps in a round")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="by default a GPU, if there is one")
    options = parser.parse_args(arguments)
    if not 0 < options.levels < 255:
        parser.error("--levels must be from 1 to 254")
    try:
        recipe = Recipe(rounds=options.rounds, steps=options.steps)
        extractor = Extractor.load(options.extractor, device=options.device)
        drift = Drift(extractor, options.levels / 255, recipe=recipe, seed=options.seed)
        with listening(_show):
            written = protect_folder(options.source, options.target, drift)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    for path in written.skipped:
        print(f"skipped {str(path)!r}")
    for image, copy in written.images.items():
        if image.stem != copy.stem:
            print(f"wrote {str(image)!r} as {str(copy)!r}, since its name was taken")
    print(
        f"PNG copies with noise in {options.target!r}: {len(written.images)} written, "
        f"{len(written.skipped)} skipped. The noise did not hinder training in our tests: "
        f"measure it on your images with {__package__}.evaluate_protection"
    )


def _show(task: str, done: int, total: int) -> None:
    if sys.stderr.isatty() or done == total:
        print(f"{task}: {done}/{total}", end="\n" if done == total else "\r", file=sys.stderr)


if __name__ == "__main__":
    main()
