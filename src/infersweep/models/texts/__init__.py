"""A built-in text to calibrate and score quantization on: prose of many kinds, dialogue, sums, data and code."""

from pathlib import Path

CALIBRATION_TEXT = Path(__file__).with_name("calibration.txt")
