"""What every package needs: errors, settings, files, tables, downloads and the folder of a run."""
