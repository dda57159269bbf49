"""Writes a wheel of the Python package with an installed redco inside it."""

import base64
import hashlib
import re
import subprocess
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION = re.findall(r"project\(redco VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
TORCH = ["numpy", "safetensors", "torch>=2.16"]
NVIDIA = {
    "12": ["nvidia-cublas-cu12", "nvidia-cudnn-cu12>=9.19", "nvidia-nccl-cu12>=2.28"],
    "13": ["nvidia-cublas>=13,<14", "nvidia-cudnn-cu13>=9.19", "nvidia-nccl-cu13>=2.28"],
}


def metadata_for(program: Path) -> str:
    about = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    extras = {"torch": TORCH, "examples": [*TORCH, "gymnasium>=1.1", "opacus", "scikit-learn"]}
    if cuda := re.search(r"cuda (\d+)", about):
        extras["cuda"] = NVIDIA[cuda[1]]
    lines = ["Metadata-Version: 2.1", "Name: redco", f"Version: {VERSION}", "License: Apache-2.0"]
    lines += ["Summary: Shards a Hugging Face model over your devices, and trains it", "Requires-Python: >=3.9"]
    for extra, needs in extras.items():
        lines += [f"Provides-Extra: {extra}", *(f'Requires-Dist: {need}; extra == "{extra}"' for need in needs)]
    return "\n".join([*lines, "Description-Content-Type: text/markdown", "", (ROOT / "README.md").read_text()])


def write_wheel(installed: Path, platform: str, folder: Path) -> str:
    """Returns its name."""
    about = f"redco-{VERSION}.dist-info"
    files = {f"redco/{file.name}": file for file in (ROOT / "python/redco").iterdir()}
    files |= {f"redco/_installed/{file.relative_to(installed)}": file for file in installed.rglob("*")}
    texts = {
        f"{about}/METADATA": metadata_for(installed / "bin/redco"),
        f"{about}/WHEEL": f"Wheel-Version: 1.0\nGenerator: redco\nRoot-Is-Purelib: false\nTag: py3-none-{platform}\n",
        f"{about}/entry_points.txt": "[console_scripts]\nredco = redco._program:main\n",
    }
    name = f"redco-{VERSION}-py3-none-{platform}.whl"
    record = [f"{about}/RECORD,,"]
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for entry in [*sorted(entry for entry, file in files.items() if file.is_file()), *texts]:
            wheel.write(files[entry], entry) if entry in files else wheel.writestr(entry, texts[entry])
            content = files[entry].read_bytes() if entry in files else texts[entry].encode()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record.append(f"{entry},sha256={digest},{len(content)}")
        wheel.writestr(f"{about}/RECORD", "\n".join(record) + "\n")
    return name
