"""The HTML page, tables and figures that report on a run or a study."""
