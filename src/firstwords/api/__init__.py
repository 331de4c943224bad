"""The verbs, one to a file. Each resolves its arguments into a spec, checks it and runs it."""
