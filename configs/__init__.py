"""The schema of the settings, their presets and the bundled example."""

from pathlib import Path

EXAMPLE_DIRECTORY = Path(__file__).with_name("example")
