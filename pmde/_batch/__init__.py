"""Many fits of one model: calibration, and independent series."""
