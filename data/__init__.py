"""Small results made by this project; README.md gives the command behind each."""
