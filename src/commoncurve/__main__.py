"""`python -m commoncurve` runs the command line."""

from commoncurve.cli import main

if __name__ == "__main__":
    main()
