"""Makes an installed tree stand alone, for a wheel: `bundle_libraries.py PREFIX`.

Each library that the tree needs, beyond those of every Linux system, is copied into it with its
licence. The copies get names of their own, because the emulator brings them into the Python
process, where a later import must still get the system's.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|z))\.so.*")


def output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def foreign_libraries(binaries: list[Path], prefix: Path) -> dict[str, Path]:
    """By the names that they are asked for."""
    found = re.findall(r"^\t(\S+) => (/.*) \(0x", output("ldd", *binaries), re.MULTILINE)
    return {
        name: Path(path).resolve()
        for name, path in found
        if not SYSTEM.fullmatch(name) and not Path(path).resolve().is_relative_to(prefix)
    }


def package_of(library: Path) -> str | None:
    """Debian 12 knows some files of /usr/lib by their old place in /lib."""
    if not shutil.which("dpkg-query"):
        return None
    places = [str(library), str(library).removeprefix("/usr")]
    search = ["dpkg-query", "--search", *places]
    owners = subprocess.run(search, capture_output=True, text=True, check=False).stdout
    return owners.partition(":")[0] or None


def copy_licence(library: Path, folder: Path) -> None:
    package = package_of(library)
    notice = Path(f"/usr/share/doc/{package}/copyright")
    if package is None or not notice.is_file():
        print(f"warning: no licence found for {library}; add it before passing the wheel on")
        return
    shutil.copyfile(notice, folder / package)


def copy_cited_licences(folder: Path) -> None:
    """Debian's notices refer to the full texts."""
    notices = "".join(path.read_text(errors="replace") for path in folder.iterdir())
    for cited in set(re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", notices)):
        if Path(cited).is_file():
            shutil.copyfile(cited, folder / Path(cited).name)


def relink(binary: Path, folder: Path, new_names: dict[str, str]) -> None:
    needed = output("patchelf", "--print-needed", binary).split()
    if all(SYSTEM.fullmatch(name) for name in needed):
        return
    for name in needed:
        if name in new_names:
            output("patchelf", "--replace-needed", name, new_names[name], binary)
    way = os.path.relpath(folder, binary.parent)
    output("patchelf", "--set-rpath", f"$ORIGIN/{way}", binary)


def main(prefix: Path) -> None:
    folder, licences = prefix / "lib/tilewright", prefix / "share/doc/tilewright/licences"
    licences.mkdir(parents=True, exist_ok=True)
    binaries = [path for path in sorted(prefix.rglob("*")) if is_elf(path)]
    new_names = {}
    for name, library in foreign_libraries(binaries, prefix).items():
        new_names[name] = name.replace(".so", "-tilewright.so", 1)
        binaries.append(Path(shutil.copyfile(library, folder / new_names[name])))
        output("patchelf", "--set-soname", new_names[name], binaries[-1])
        copy_licence(library, licences)
    copy_cited_licences(licences)
    for binary in binaries:
        relink(binary, folder, new_names)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
