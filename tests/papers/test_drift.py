from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from sklearn.metrics import jaccard_score
from torch import nn

from paperclaims.fixtures.datasets.drift import SEGMENTED_IMAGES, train_and_test
from paperclaims.fixtures.scales import Scale
from paperclaims.impl.errors import InputError
from paperclaims.impl.privacy.drift import (
    COUNTERMEASURES,
    Drift,
    Extractor,
    Recipe,
    class_patterns,
    error_minimising,
    evaluate_protection,
    mean_iou,
    protect_folder,
    purity,
    random_noise,
)
from paperclaims.impl.privacy.drift.__main__ import main
from paperclaims.impl.privacy.drift.pixels import by_tiles
from paperclaims.impl.seeding import seeded
from paperclaims.reports.evidence import Evidence
from paperclaims.reports.verdicts import decide
from paperclaims.suites.privacy import test_drift as suite


def noise(*shape):
    return np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)


def network(seed=1):
    with seeded(seed):
        return nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.Conv2d(6, 5, 2, 2))


def tiny(eps=8 / 255, **settings):
    recipe = Recipe(**{"rounds": 2, "steps": 3, "learner_steps": 2} | settings)
    return Drift(Extractor(network(), ("1", "2")), eps, recipe=recipe)


def test_a_region_means_the_same_in_every_image():
    shades = np.array([[0, 120], [120, 250], [250, 0]], np.uint8)
    images = shades[:, None, :, None].repeat(32, 1).repeat(16, 2)
    regions = tiny(regions=3).fit(images).regions(images)

    assert regions[0, 0, -1] == regions[1, 0, 0] != regions[1, 0, -1] == regions[2, 0, 0]


def test_a_saved_protection_replays_the_alternation(tmp_path):
    drift, images = tiny(), noise(3, 32, 32, 3)
    protected = drift.protect(images)
    drift.save(tmp_path / "drift")

    assert np.array_equal(Drift.load(tmp_path / "drift", drift.extractor).apply(images), protected)
    with pytest.raises(InputError, match="another extractor"):
        Drift.load(tmp_path / "drift", Extractor(network(2), ("1", "2")))


def test_the_callers_model_and_random_state_are_untouched():
    own, state = network(), torch.get_rng_state()
    with torch.no_grad():
        Drift(Extractor(own, ("1", "2")), recipe=Recipe(1, 1, 1)).protect(noise(1, 32, 32, 3))

    assert own.training and own[0].weight.requires_grad and not own[1]._forward_hooks
    assert own[1].num_batches_tracked == 0 and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 101, 37, 3), (1, 5, 200, 3)])
def test_tiles_go_back_where_they_came_from(shape):
    assert np.array_equal(by_tiles(noise(*shape), 40, lambda tiles: ~tiles), ~noise(*shape))


def test_every_method_rounds_the_budget_down():
    images, masks, eps = noise(2, 32, 32, 3), noise(2, 32, 32) % 3, 3.9 / 255
    for changed in (
        tiny(eps).protect(images),
        random_noise(images, eps),
        class_patterns(images, masks, eps),
        error_minimising(images, masks, eps, recipe=Recipe(1, 5, 1)),
    ):
        assert np.abs(changed.astype(int) - images).max() == 3


def test_scores_pass_over_unlabelled_pixels():
    found, truth = np.array([0, 0, 1, 1, 2, 2, 0]), np.array([0, 1, 1, 1, 2, 0, 255])

    assert mean_iou(found, truth) == jaccard_score(truth[:6], found[:6], average="macro")
    assert purity(found, truth) == 4 / 6


@pytest.mark.parametrize("countermeasure", [None, *COUNTERMEASURES])
def test_a_planted_shortcut_is_fitted_and_does_not_generalise(countermeasure):
    masks = (noise(8, 2, 2) % 2).repeat(8, 1).repeat(8, 2)
    images = (255 * masks[..., None]).repeat(3, 3)
    options = {"steps": 30, "lr": 0.2, "countermeasure": countermeasure}
    outcome = evaluate_protection(
        images, masks, (~images, masks), lambda classes: nn.Conv2d(3, classes, 1), **options
    )

    assert outcome.train_miou > 0.95 and outcome.test_miou < 0.05


@pytest.fixture
def album(tmp_path):
    (folder := tmp_path / "album").mkdir()
    (folder / "a.png").mkdir()
    exif, text = Image.Exif(), PngInfo()
    exif[0x0112], exif[0x8825] = 6, {1: "N", 2: (12.0, 34.0, 56.0), 18: "Secret place"}
    text.add_text("Location", "Secret place")
    photo = Image.fromarray(noise(40, 70, 3))
    photo.save(folder / "a.jpg", exif=exif, comment="Secret place")
    photo.convert("L").save(folder / "b.jpg")
    photo.convert("CMYK").save(folder / "B.JPEG")
    Image.fromarray(noise(9, 3, 4)).save(folder / "b.png", pnginfo=text, exif=exif)
    photo.convert("P").save(folder / "a.png" / "c.gif", transparency=0)
    (folder / "notes.txt").write_text("not an image")
    return folder


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_folder_of_mixed_files_is_protected(album, tmp_path):
    before = contents(album)
    written = protect_folder(album, tmp_path / "out", tiny(tile=32))

    assert contents(album) == before and written.skipped == [Path("notes.txt")]
    assert len({str(name).lower() for name in contents(tmp_path / "out")}) == 5
    assert written.images[Path("b.png")] == Path("b.png")
    modes = {}
    for name, copy in written.images.items():
        with Image.open(album / name) as old, Image.open(tmp_path / "out" / copy) as new:
            upright = ImageOps.exif_transpose(old).convert("RGBA")
            moved = np.abs(np.asarray(new.convert("RGBA"), int) - np.asarray(upright))
            assert moved.max() == 8 and not moved[..., 3].any()
            assert new.format == "PNG" and not new.info and not new.getexif()
            modes[name.name] = new.mode
    assert [modes[name] for name in ("a.jpg", "b.jpg", "c.gif")] == ["RGB", "L", "RGBA"]
    assert not any(b"Secret" in content for content in contents(tmp_path / "out").values())


@pytest.mark.parametrize("target", ["album", "album/new", "album/notes.txt", "."])
def test_nothing_is_overwritten(album, tmp_path, target):
    before = contents(tmp_path)
    with pytest.raises(InputError, match="choose a"):
        protect_folder(album, tmp_path / target, tiny())
    assert contents(tmp_path) == before


def test_unusable_images_are_named_before_anything_is_written(album, tmp_path):
    (album / "cut.jpg").write_bytes((album / "b.jpg").read_bytes()[:900])
    Image.new("I;16", (4, 4)).save(album / "deep.png")
    Image.new("L", (4, 4)).save(
        album / "pages.tif", save_all=True, append_images=[Image.new("L", (4, 4))]
    )

    with pytest.raises(InputError, match=r"(?s)cut.jpg.*deep.png.*8 bits.*pages.tif.*frames"):
        protect_folder(album, tmp_path / "out", tiny())
    assert not (tmp_path / "out").exists()


def test_the_command_takes_a_checkpoint(album, tmp_path, capsys):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=4, hidden_sizes=[8, 8, 8], depths=[1, 1, 1])
    ResNetForImageClassification(config).save_pretrained(tmp_path / "net")
    command = [str(album), str(tmp_path / "out"), f"--extractor={tmp_path / 'net'}", "--rounds=1"]

    main(command)
    last = capsys.readouterr().out.splitlines()[-1]
    assert "5 written, 1 skipped" in last and "evaluate_protection" in last
    assert "protected" not in last
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "is not empty" in capsys.readouterr().err


def test_a_users_palette_masks_are_read_as_classes(tmp_path):
    Image.fromarray(noise(8, 8, 3)).save(tmp_path / "a.jpg")
    mask = Image.fromarray(noise(8, 8) % 3)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save(tmp_path / "a.png")
    (tmp_path / "rows.csv").write_text("image,mask,split\na.jpg,a.png,train\na.jpg,a.png,Test\n")

    train, _ = train_and_test(SEGMENTED_IMAGES.as_dataset.read(tmp_path / "rows.csv"), 8, None)
    assert np.array_equal(train[1][0], noise(8, 8) % 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tiny(eps=8),
        lambda: tiny(eps=float("nan")),
        lambda: tiny(regions=2),
        lambda: tiny(affinity=-1),
        lambda: tiny().protect(np.zeros((1, 32, 32, 3))),
        lambda: tiny().protect(noise(0, 32, 32, 3)),
        lambda: tiny().apply(noise(1, 32, 32, 3)),
        lambda: Extractor(network(), ("1", "absent")),
        lambda: Drift(network()).protect(noise(1, 32, 32, 3)),
        lambda: class_patterns(noise(1, 8, 8, 3), noise(1, 8, 9)),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize(
    ("rise", "control", "supported"), [(0.1, False, True), (0.1, True, False), (0, False, False)]
)
def test_the_ablation_claim_finds_a_planted_rise_alone(rise, control, supported):
    rng = np.random.default_rng(1)
    means = {"clean": 0.7, "noise": 0.7, "patterns": 0.2, "drift": 0.4, "drift_again": 0.4}

    def miou(arm, victim="fcn", on="test", replicates=6):
        mean = 0.9 if on == "train" else means.get(arm, 0.4 + rise)
        return dict(enumerate(rng.normal(mean, 0.01, replicates)))

    study = SimpleNamespace(miou=miou, train=[noise(1, 4, 4, 3)], recipe=Recipe(), replicates=6)
    suite.test_every_loss_contributes(study, Scale("standard"), evidence := Evidence(), control)

    assert (decide(list(evidence.metrics.values()))[0] == "supported") == supported
