"""`python -m lrjax`."""

from lrjax.cli import console

if __name__ == "__main__":
    raise SystemExit(console())
