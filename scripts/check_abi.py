"""Checks that no public declaration has changed while the SONAME has stayed the same.

packaging/abi.txt has the SONAME's number, and a checksum of each declaration in include/.
"""

import argparse
import re
import sys
import zlib
from pathlib import Path

RECORD = Path("packaging/abi.txt")
VERSION_SCRIPT = Path("packaging/liboptim.map")
DECLARATION = re.compile(
    r"^typedef (?:struct|enum) (\w+) \{.*?\} \w+;"
    r"|^typedef [^;{]*?\(\*(\w+)\)[^;]*;"
    r"|^OPTIM_API [^;(]*?(\w+)\([^;]*;"
    r"|^#define (?!OPTIM_VERSION_)(\w+) +\(?-?\d[^\n]*",
    re.MULTILINE | re.DOTALL,
)


def describe() -> dict[str, str]:
    described = {
        "SONAME": re.findall(r"^OPTIM_(\d+) ", VERSION_SCRIPT.read_text(), re.MULTILINE)[0]
    }
    for header in sorted(Path("include").glob("*.h")):
        code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
        for found in DECLARATION.finditer(code):
            name = next(filter(None, found.groups()))
            described[name] = f"{zlib.crc32(''.join(found[0].split()).encode()):08x}"
    return described


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="take in additions, or a new SONAME")
    records = parser.parse_args().record
    now = describe()
    before = dict(map(str.split, RECORD.read_text().splitlines()))
    changed = [name for name, checksum in before.items() if now.get(name) != checksum]
    if changed and "SONAME" not in changed:
        sys.exit(f"changed: {', '.join(changed)}; raise the number in {VERSION_SCRIPT}")
    if records:
        RECORD.write_text("".join(f"{name} {checksum}\n" for name, checksum in now.items()))
    elif now != before:
        sys.exit(f"{RECORD} lacks a new declaration or the new SONAME: run `make abi`")


if __name__ == "__main__":
    main()
