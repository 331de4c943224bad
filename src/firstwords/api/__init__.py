"""The verbs, one to a file. Each resolves its arguments into a frozen spec, checks it and runs it."""
