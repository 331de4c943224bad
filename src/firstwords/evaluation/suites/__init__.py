"""Tests of a model. Each gives one row per item, and the aggregates."""
