"""Reads, cleans and selects text, and stores it as documents of sentences."""
