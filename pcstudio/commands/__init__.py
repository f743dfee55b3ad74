"""What each `pcstudio` command does. A module named after a command has its `run`; the rest serve them."""
