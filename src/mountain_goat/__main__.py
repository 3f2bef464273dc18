"""`python -m mountain_goat` is `mgc`."""

from mountain_goat.cli.main import main

main()
