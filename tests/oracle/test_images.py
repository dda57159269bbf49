"""Images come out as transformers' loader and image processor give them."""

import json
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

np = pytest.importorskip("numpy", reason="needs the numpy package")
Image = pytest.importorskip("PIL.Image", reason="needs the pillow package")
transformers = pytest.importorskip("transformers", reason="needs the transformers package")

SIZE = 24
SQUARE = {"height": SIZE, "width": SIZE}
ORIENTATION = 0x112


def noise(height: int, width: int, channels: int, limit: int = 256):
    return np.random.default_rng(height + channels).integers(0, limit, (height, width, channels))


def raw_png(width: int, height: int, depth: int, colour: int, rows: bytes, interlace: int = 0) -> bytes:
    """For the kinds that Pillow reads and does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png_rows(samples) -> bytes:
    return b"".join(b"\0" + row.tobytes() for row in samples)


@pytest.fixture(scope="module")
def files(tmp_path_factory) -> list[Path]:
    folder = tmp_path_factory.mktemp("images")
    colour = Image.fromarray(noise(37, 61, 4).astype("uint8"))
    rgb = colour.convert("RGB")
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        colour.convert(mode).save(folder / f"{mode}.png")
    rgb.quantize(4).save(folder / "clear.png", transparency=1, bits=2)
    rgb.save(folder / "png.jpeg", format="PNG")
    rgb.convert("L").save(folder / "grey.jpg")
    rgb.save(folder / "progressive.jpg", progressive=True)
    Image.frombytes("CMYK", colour.size, colour.tobytes()).save(folder / "inks.jpg")
    for height, width in [(1, 1), (5, 9), (SIZE, SIZE), (SIZE, 31), (333, 50)]:
        Image.fromarray(noise(height, width, 3).astype("uint8")).save(folder / f"{height}x{width}.png")
    for orientation in range(1, 10):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ORIENTATION] = orientation
        for ending in ["jpg", "png"]:
            rgb.save(folder / f"turned{orientation}.{ending}", exif=exif)
    for kind, channels, limit in [(0, 1, 400), (4, 2, 65536), (2, 3, 65536), (6, 4, 65536)]:
        rows = png_rows(noise(30, 20, channels, limit).astype(">u2"))
        (folder / f"deep{kind}.png").write_bytes(raw_png(20, 30, 16, kind, rows))
    samples = noise(30, 20, 3).astype("uint8")
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = b"".join(png_rows(samples[top::down, left::across]) for top, down, left, across in passes)
    (folder / "interlaced.png").write_bytes(raw_png(20, 30, 8, 2, rows, interlace=1))
    return sorted(folder.iterdir())


def run(build: Path, folder: Path, config: dict | None, *files: Path) -> subprocess.CompletedProcess:
    if config is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return subprocess.run([build / "image_tool", folder, str(SIZE), *files], capture_output=True, check=False)


CROP = {"do_center_crop": True, "crop_size": SQUARE}
CONFIGS = {
    "absent": None,
    "published": {"do_normalize": True, "do_resize": True, "image_mean": [0.5] * 3, "size": SIZE},
    "bicubic": {"size": SQUARE, "resample": 3, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
    "shortest_edge": {"size": {"shortest_edge": 29}} | CROP,
    "only_cropped": {"do_resize": False, "do_normalize": False, "rescale_factor": 0.01} | CROP,
    "unscaled": {"size": SQUARE, "do_rescale": False, "image_mean": 128, "image_std": 64},
    "deit": {"feature_extractor_type": "DeiTFeatureExtractor", "size": 31, "crop_size": SIZE},
}


@pytest.mark.parametrize("name", CONFIGS)
def test_every_kind_of_image(build, files, tmp_path, name):
    done = run(build, tmp_path, CONFIGS[name], *files)
    assert done.returncode == 0, done.stderr
    kind = transformers.DeiTImageProcessorPil if name == "deit" else transformers.ViTImageProcessorPil
    processor = kind(size=SQUARE) if name == "absent" else kind.from_pretrained(tmp_path)
    for file, ours in zip(files, np.frombuffer(done.stdout, "float32").reshape(-1, 3, SIZE, SIZE), strict=True):
        expected = processor(transformers.image_utils.load_image(str(file)))["pixel_values"][0]
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-6, err_msg=file.name)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({}, "size: this gives images of 224 by 224 pixels, and the model's image_size is 24"),
        ({"size": SIZE, "do_center_crop": True, "crop_size": 20}, "crop_size: this gives images of 20 by 20"),
        ({"size": SIZE, "resample": 1}, "resample: 1 is not supported"),
        ({"size": SIZE, "do_pad": True}, "do_pad: this is not supported"),
        ({"size": {"longest_edge": SIZE}}, "'longest_edge' is not supported"),
        ({"size": {"shortest_edge": SIZE}}, "keeps the proportions"),
        ({"size": SIZE, "image_std": [1, 0, 1]}, "image_std"),
        ({"image_processor_type": "CLIPImageProcessor"}, "'CLIPImageProcessor' is not supported"),
    ],
)
def test_a_setting_that_is_not_supported_is_named(build, files, tmp_path, config, problem):
    assert problem in run(build, tmp_path, config, *files).stderr.decode()


def test_a_bad_file_is_named(build, files, tmp_path):
    whole = {file.name: file.read_bytes() for file in files}
    for contents, problem in [
        (whole["RGB.png"][:900], "is damaged"),
        (whole["grey.jpg"][:900], "is damaged"),
        (whole["grey.jpg"][:5], "is damaged"),
        (b"GIF89a", "neither a PNG nor a JPEG"),
        (raw_png(100_000, 100_000, 8, 2, b""), "100,000 by 100,000 pixels"),
    ]:
        (tmp_path / "bad.png").write_bytes(contents)
        done = run(build, tmp_path, None, tmp_path / "bad.png")
        assert done.returncode == 2
        assert "bad.png: " in done.stderr.decode()
        assert problem in done.stderr.decode()
