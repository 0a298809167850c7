import sys

from torchproof._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
