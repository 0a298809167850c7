"""Takes docs/site.png from the site that `torchproof report` wrote. Needs Chromium on PATH."""

import argparse
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
MACHINE = "gpu=RTX+A6000,+A10&driver=535.104.05"


def main() -> None:
    sys.path.insert(0, str(REPOSITORY / "tests"))
    from support.browser import chromium

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", nargs="?", type=Path, default=REPOSITORY / "reports/site")
    page_file = parser.parse_args().site.resolve() / "index.html"
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 1400}, color_scheme="light")
        page.goto(f"{page_file.as_uri()}?{MACHINE}")
        page.screenshot(path=REPOSITORY / "docs/site.png")


if __name__ == "__main__":
    main()
