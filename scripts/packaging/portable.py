"""Gathers a portable build with all of its libraries and Open MPI, and packs that as a wheel and as an archive."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from wheel_file import VERSION, write_wheel

PLATFORM = "manylinux_2_28_x86_64"
# Every system has these. NVIDIA's libraries are loaded into the same process, and must find the system's own.
OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s))\.so")
# These serve OpenSHMEM and MPI's own files, which redco never uses.
IDLE_PLUGINS = re.compile(r"mca_(atomic|memheap|scoll|spml|sshmem|io|fbtl|fcoll|fs|sharedfp)_|libompi_dbg")


def libraries_of(program: Path) -> dict[str, Path] | None:
    """All that it loads and the system lacks, or None if one is missing."""
    listed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    found = {name: Path(path) for name, path in re.findall(r"(\S+) => (\S+)", listed) if not OF_THE_SYSTEM.match(name)}
    return found if all(path.is_absolute() for path in found.values()) else None


class Tree:
    """An installed redco that is being given its libraries. It has no links, since a wheel can have none."""

    def __init__(self, root: Path, tools: Path) -> None:
        self.root, self.tools, self.libraries = root, tools, root / "lib/redco"
        self.sources: set[Path] = set()

    def copy(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        self.sources.add(source.resolve())
        self.aim_at_libraries(target)

    def aim_at_libraries(self, file: Path) -> None:
        way = os.path.relpath(self.libraries, file.parent)
        subprocess.run(["strip", "--strip-unneeded", file], check=True)
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{way}", file], check=True)

    def add_libraries_of(self, program: Path) -> None:
        needed = libraries_of(program)
        if needed is None:
            raise SystemExit(f"ldd finds a library missing for {program}")
        for name, path in needed.items():
            if not (self.libraries / name).exists():
                self.copy(path, self.libraries / name)

    def add_mpi(self) -> None:
        """A plugin that needs a library from outside the environment, as those for InfiniBand do, is left out."""
        files = {self.tools / "bin" / name for name in ["mpirun", "orted"]}
        for plugin in [*self.tools.glob("lib/openmpi/*.so"), *self.tools.glob("lib/pmix/*.so")]:
            needed = None if IDLE_PLUGINS.match(plugin.name) else libraries_of(plugin)
            if needed is not None and all(path.resolve().is_relative_to(self.tools) for path in needed.values()):
                files.add(plugin)
        for file in files:
            self.copy(file, self.libraries / "mpi" / file.relative_to(self.tools))
            self.add_libraries_of(file)
        for name in ["share/openmpi", "share/pmix"]:
            shutil.copytree(
                self.tools / name, self.libraries / "mpi" / name, ignore=shutil.ignore_patterns("*wrapper*")
            )

    def add_licences(self, others: list[Path]) -> None:
        """Of each package that gave a file, or whose code was compiled in."""
        folder = self.root / "share/doc/redco/licences"
        compiled_in = {"cli11", "libarchive", "libgcc", "libhwy", "libstdcxx", "nlohmann_json", "yaml-cpp-static"}
        for record in self.tools.glob("conda-meta/*.json"):
            package = json.loads(record.read_text())
            texts = Path(package["extracted_package_dir"], "info/licenses")
            is_used = package["name"] in compiled_in or self.sources & {self.tools / name for name in package["files"]}
            if is_used and texts.exists():
                shutil.copytree(texts, folder / package["name"])
        for wheel in others:
            for text in wheel.rglob("*"):
                if text.is_file() and text.name.startswith(("LICENSE", "NOTICE")):
                    (folder / wheel.stem).mkdir(parents=True, exist_ok=True)
                    shutil.copy(text, folder / wheel.stem)


def as_anyones(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["build", "tools", "output"]:
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Tree(Path(scratch, f"redco-{VERSION}"), options.tools)
        subprocess.run(["cmake", "--install", options.build, "--prefix", tree.root], check=True, capture_output=True)
        for own in [tree.root / "bin/redco", tree.libraries / "libredco_parquet.so"]:
            tree.add_libraries_of(own)
            tree.aim_at_libraries(own)
        tree.add_mpi()
        cache = options.tools.parent
        tree.add_licences(
            [*cache.glob("arrow/*.dist-info"), *cache.glob("onednn/**/*.dist-info"), *cache.glob("nvidia/*frontend*")]
        )
        print(options.output / write_wheel(tree.root, PLATFORM, options.output))
        archive = options.output / f"redco-{VERSION}-linux-x86_64.tar.gz"
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(tree.root, tree.root.name, filter=as_anyones)
        print(archive)


if __name__ == "__main__":
    main()
