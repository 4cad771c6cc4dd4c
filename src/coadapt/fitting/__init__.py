"""Trains what a decoder needs beside the model: a small companion model, or steering vectors."""
