"""Test suites. Each gives a row for every item, and scores over all of them."""
