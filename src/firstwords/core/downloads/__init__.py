"""Named data sets, from their makers' public addresses."""
