"""Improving weights: LoRA on prefix trees, with methods as recipes over slots."""
