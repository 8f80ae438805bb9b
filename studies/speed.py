"""Time every public feature, as ratios within one run. Needs two idle cores.

python studies/speed.py                  # every part
python studies/speed.py paper default    # chosen parts
"""

import argparse
import subprocess
import sys
from pathlib import Path

PARTS = {path.stem.removeprefix("speed_"): path for path in sorted(Path(__file__).parent.glob("speed_*.py"))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"No such part: {', '.join(sorted(unknown))}")
    for part in parts:  # each in a process of its own, so that one part's memory does not count for the next
        print(f"\n## {part}\n", flush=True)
        subprocess.run([sys.executable, PARTS[part]], check=True)


if __name__ == "__main__":
    main()
