"""Objectives: how clean text becomes a question, and what a wrong answer costs."""
