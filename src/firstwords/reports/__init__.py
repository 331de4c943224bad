"""The page, tables and figures of a run or a study. Needs no torch."""
