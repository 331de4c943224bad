"""Downloads named data sets from their authors' public URLs."""
